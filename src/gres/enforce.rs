//! Starts enforcement for a step, in its slurmstepd, as root: records the job's grant for the
//! watchdog, and limits the step's processes.

use std::sync::{Mutex, PoisonError};

use gpu_mem_limits::Limiter;
use gpu_mem_limits::terms::{self, StepShare};
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_state::grant::{CardShare, Grant, distinct_cards};
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::records::{Membership, NodeFolder};

use crate::slurm::env::Environment;
use crate::slurm::hooks::gres::Held;
use crate::slurm::process;
use crate::slurm::step::{JobShare, Step};

/// With the pid that holds it, as slurmstepd's forks run exit handlers too.
static MEMBERSHIP: Mutex<Option<(u32, Membership)>> = Mutex::new(None);

impl gpu_mem_limits::Environment for Environment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        Environment::get(self, name)
    }

    fn set(&mut self, name: &str, value: &str) {
        Environment::set(self, name, value);
    }

    fn unset(&mut self, name: &str) {
        Environment::unset(self, name);
    }
}

/// A step that holds none of its job's share is not limited, but is still watched as part of the job.
pub fn begin(env: &mut Environment, table: Option<&CardTable>, step: &Step, held: &Held) {
    gpu_mem_limits::lift_inherited(env);
    let Some(table) = table.filter(|_| !step.job_shares.is_empty()) else {
        return;
    };
    let grant = grant_of(step, table);
    let folder = join_job(step.node, &grant);
    if let Some(limiter) = gpu_mem_limits::configured(&table.conf).filter(|_| held.count > 0) {
        let uuids = held.cards.iter().filter_map(|&card| uuid_of(card, table));
        let share = StepShare {
            number: step.step,
            mib: held.count,
            uuids: uuids.collect(),
        };
        limiter.hold(&terms::for_step(&grant, folder.as_ref(), &share), env);
    }
}

fn uuid_of(card: usize, table: &CardTable) -> Option<&str> {
    table.cards.get(card)?.uuid.as_deref()
}

fn grant_of(step: &Step, table: &CardTable) -> Grant {
    let card_share = |share: &JobShare| CardShare {
        uuid: share
            .card
            .and_then(|card| uuid_of(card, table))
            .map(String::from),
        mib: share.mib,
    };
    Grant {
        job: step.job,
        user: step.user,
        cards: distinct_cards(step.job_shares.iter().map(card_share).collect()),
        peak_notice: table.conf.peak_notice,
        peak_in_admin_comment: table.conf.peak_in_admin_comment,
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

/// Joins the job's folder until this slurmstepd exits, as no GRES hook runs at a step's end.
fn join_job(node: &str, grant: &Grant) -> Option<JobFolder> {
    let membership = match NodeFolder::new(node).join(grant) {
        Ok(membership) => membership,
        Err(error) => {
            log::error!(
                "cannot record job {}'s share under /run, so the watchdog will not see it: {error}",
                grant.job
            );
            return None;
        }
    };
    let folder = membership.job.clone();
    *MEMBERSHIP.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((std::process::id(), membership));
    // The watchdog knows a process's job by its ancestors.
    process::adopt_orphans();
    process::at_exit(leave_job);
    Some(folder)
}

fn leave_job() {
    let Ok(mut held) = MEMBERSHIP.try_lock() else {
        return;
    };
    if let Some((_, membership)) = held.take_if(|(pid, _)| *pid == std::process::id()) {
        // If this fails, the watchdog or the next config load sweeps up.
        let _ = membership.leave();
    }
}
