//! A sound node of this host against what its slurmd has loaded, and against its enforcement.

use gpu_mem_limits::preload::GUARD_FILE;
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::node::Resolved;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::{Error, Place, error};
use gpu_mem_node::layout::own_library;
use gpu_mem_state::records::NodeFolder;

use super::findings::{Findings, RESTART_ALL};
use super::layers::{self, Working};
use super::logins;

pub fn check(name: &str, resolved: &Resolved, slurm_conf: &ConfigFile, findings: &mut Findings) {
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
        findings.fault(fault.at(&Place::whole_file(guard.as_path())));
    }
    let folder = NodeFolder::new(name);
    if let Err(cause) = folder.check_room() {
        let fault = error!(
            Daemon,
            "on {name}, no share can be recorded, so each fails and drains the node: {cause}",
            "make it writable, with room, and run `scontrol update NodeName={name} State=RESUME`"
        );
        findings.fault(fault.at(&Place::whole_file(folder.path())));
    }
    if let Some(warning) = logins::without_shares() {
        findings.warning(warning);
    }
    let loaded = match folder.read_loaded() {
        Ok(loaded) => loaded,
        Err(fault) => return findings.fault(fault),
    };
    let watchdog_fault = watchdog_fault(name, &folder);
    let in_force = loaded.as_ref().map_or(table, |loaded| &loaded.table);
    let working = Working {
        guard: in_force.conf.guard && guard.exists(),
        watchdog: watchdog_fault.is_none(),
    };
    layers::report(name, in_force, &working, slurm_conf, findings);
    let Some(loaded) = loaded else { return };
    let running = summary(&loaded.table, &loaded.pools);
    if let Err(fault) = folder.check_can_load(table) {
        findings.fault(fault);
    } else if running != summary(table, &resolved.pools) {
        findings.fault(error!(
            Daemon,
            "on {name}, slurmd last loaded an older config: {running}",
            "nothing in the files needs changing; {RESTART_ALL}"
        ));
    }
    let has_driver = table.cards.iter().any(|card| card.uuid.is_some());
    if let Some(fault) = watchdog_fault.filter(|_| has_driver) {
        findings.fault(fault);
    }
}

fn watchdog_fault(name: &str, folder: &NodeFolder) -> Option<Error> {
    const HARM: &str = "so a job that gets past the guard is not stopped";
    if !folder.is_watched() {
        return Some(error!(
            Daemon,
            "on {name}, the watchdog is not running, {HARM}",
            "run `systemctl enable --now sgpumem-watch`"
        ));
    }
    let heartbeat = folder.heartbeat()?;
    if let Some(trouble) = &heartbeat.trouble {
        return Some(error!(
            Daemon,
            "on {name}, the watchdog cannot see everything, {HARM}: {trouble}",
            "mend that; the watchdog keeps trying by itself"
        ));
    }
    let seconds = heartbeat.silence()?.as_secs();
    Some(error!(
        Daemon,
        "on {name}, the watchdog has had no heartbeat for {seconds} seconds, {HARM}",
        "see `journalctl -u sgpumem-watch`, and run `systemctl restart sgpumem-watch`"
    ))
}

/// In no order, as Slurm's own detection may sort the cards.
fn summary(table: &CardTable, pools: &[u64]) -> String {
    let mut cards = Vec::new();
    for (card, mib) in table.cards.iter().zip(pools) {
        let file = card.files.last().map_or("", |file| &file.path);
        cards.push(format!("{file} with {mib} MiB"));
    }
    cards.sort();
    if table.conf.kernel_cap {
        cards.push("KernelCap=yes".to_owned());
    }
    cards.join(", ")
}
