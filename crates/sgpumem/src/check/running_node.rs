//! A sound node of this host against what its slurmd has loaded, and against its enforcement.

use gpu_mem_limits::preload::GUARD_FILE;
use gpu_mem_model::node::Resolved;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::{Place, error};
use gpu_mem_state::records::NodeFolder;

use super::findings::{Findings, RESTART_ALL};
use crate::installation::own_library;

pub fn check(name: &str, resolved: &Resolved, findings: &mut Findings) {
    let Some(table) = resolved
        .table
        .as_ref()
        .filter(|_| !resolved.pools.is_empty())
    else {
        return;
    };
    let guard = table
        .conf
        .guard_path
        .as_ref()
        .map_or(own_library(GUARD_FILE), Into::into);
    if table.conf.guard && !guard.exists() {
        let fault = error!(
            Installation,
            "the guard is missing, so jobs see the whole card and are ended instead of getting an out-of-memory error",
            "install slurm-gpu-mem again, or mend GuardPath in gpu_mem.conf"
        );
        findings.fault(fault.at(&Place::whole_file(guard)));
    }
    let folder = NodeFolder::new(name);
    let loaded = match folder.read_loaded() {
        Ok(Some(loaded)) => loaded,
        Ok(None) => return,
        Err(fault) => return findings.fault(fault),
    };
    let running = summary(&loaded.table, &loaded.pools);
    if running != summary(table, &resolved.pools) {
        findings.fault(error!(
            Daemon,
            "on {name}, slurmd last loaded an older config: {running}",
            "nothing in the files needs changing; {RESTART_ALL}"
        ));
    }
    let has_driver = table.cards.iter().any(|card| card.uuid.is_some());
    if has_driver && !folder.is_watched() {
        findings.fault(error!(
            Daemon,
            "on {name}, the watchdog is not running, so a job that gets past the guard is not stopped",
            "run `systemctl enable --now sgpumem-watch`"
        ));
    }
}

/// In no order, as Slurm's own detection may sort the cards.
fn summary(table: &CardTable, pools: &[u64]) -> String {
    let mut cards = Vec::new();
    for (card, mib) in table.cards.iter().zip(pools) {
        let file = card.files.last().map_or("", |file| &file.path);
        cards.push(format!("{file} with {mib} MiB"));
    }
    cards.sort();
    cards.join(", ")
}
