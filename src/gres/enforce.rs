//! Starts enforcement for a step: root's record for the watchdog, and the guard in the job.

use std::sync::{Mutex, PoisonError};

use gpu_mem_ledger::{Terms, VARIABLE};
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::preload;
use gpu_mem_state::records::{Membership, NodeFolder, Share};

use crate::slurm::env::Environment;
use crate::slurm::process;
use crate::slurm::step::Step;

/// With the pid that holds it, as slurmstepd's forks run exit handlers too.
static MEMBERSHIP: Mutex<Option<(u32, Membership)>> = Mutex::new(None);

/// `step_mib` is 0 for a step with no share, which only loses any guard that it inherited.
pub fn begin(env: &mut Environment, table: Option<&CardTable>, step: &Step, step_mib: u64) {
    let variable = VARIABLE.to_string_lossy();
    env.unset(&variable);
    let mut library = None;
    if let (Some(table), Some(share)) = (table, step.job_shares.first()) {
        let card = share
            .card
            .and_then(|card| table.cards.get(card)?.uuid.clone());
        let ledger = record(
            step.node,
            Share {
                job: step.job,
                user: step.user,
                mib: share.mib,
                card: card.clone(),
                peak_notice: table.conf.peak_notice,
                peak_in_admin_comment: table.conf.peak_in_admin_comment,
            },
        );
        if step_mib > 0 && table.conf.guard {
            let (job_mib, step) = (share.mib, step.step.into());
            env.set(
                &variable,
                &Terms {
                    job_mib,
                    step_mib,
                    step,
                    card: card.as_deref(),
                    ledger: &ledger,
                }
                .to_string(),
            );
            library = table.conf.guard_path.as_deref();
        }
    }
    match preload::with_guard(env.get("LD_PRELOAD").as_deref(), library) {
        Some(libraries) if libraries.is_empty() => env.unset("LD_PRELOAD"),
        Some(libraries) => env.set("LD_PRELOAD", &libraries),
        None => {}
    }
}

/// Only so that the watchdog's metrics cover a node that has no share, as it otherwise lets go of NVML.
pub fn note_whole_gpus(node: &str, table: &CardTable) {
    if table.conf.metrics_file.is_some() {
        let claim = NodeFolder::new(node).claim_whole_gpus();
        // It is to stay open until slurmstepd ends.
        std::mem::forget(claim.ok());
    }
}

/// Returns the ledger's path. Without one, the guard holds each process to the share alone.
fn record(node: &str, share: Share) -> String {
    let membership = match NodeFolder::new(node).join(&share) {
        Ok(membership) => membership,
        Err(error) => {
            log::error!(
                "cannot record job {}'s share under /run, so the watchdog will not see it: {error}",
                share.job
            );
            return String::new();
        }
    };
    let ledger = membership.job.ledger().to_string_lossy().into_owned();
    *MEMBERSHIP.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((std::process::id(), membership));
    // The watchdog knows a process's job by its ancestors.
    process::adopt_orphans();
    process::at_exit(leave);
    ledger
}

fn leave() {
    let held = MEMBERSHIP
        .try_lock()
        .ok()
        .and_then(|mut held| held.take_if(|(pid, _)| *pid == std::process::id()));
    // If this fails, the watchdog or the next config load sweeps up.
    let _ = held.map(|(_, membership)| membership.leave());
}
