//! The watchdog's part, for its child that asks the driver.

use std::path::Path;

use gpu_mem_model::{Result, refuse};
use gpu_mem_state::cap::{CapRecord, CardCap, LockedCap};
use gpu_mem_state::records::NodeFolder;
use serde::{Deserialize, Serialize};

use super::{available_for, cgroup, lift};

/// How one card's cap stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    pub job: u32,
    pub uuid: Option<String>,
    /// The error says what has become of a limit that is no longer as it was set.
    pub counts: std::result::Result<Counts, String>,
}

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// What has been counted against the limit.
    pub charged: u64,
    /// What the job holds, for a card with no UUID. The driver's list of processes covers the others.
    pub held: u64,
}

fn counts(wanted: &CardCap, cgroup: &Path) -> Result<Counts> {
    let (cap, controller) = available_for(&wanted.card, Ok(()))?;
    if !cgroup::has_controller(cgroup, controller) {
        let cgroup = cgroup.display();
        refuse!(
            Driver,
            "{cgroup} lacks the {controller} controller",
            "see what takes it out of cgroup.subtree_control"
        );
    }
    let reading = cap.read(cgroup)?;
    if reading.limit != Some(wanted.bytes) {
        refuse!(
            Driver,
            "the limit is no longer the job's share",
            "see that nothing else sets limits on jobs' cgroups"
        );
    }
    let held = match wanted.card.uuid {
        Some(_) => 0,
        None => cap.held_by(&cgroup::pids_in(cgroup)),
    };
    let charged = reading.charged;
    Ok(Counts { charged, held })
}

fn of_running_job(job: u32, record: &CapRecord) -> Vec<Inspection> {
    const NOT_TRIED: &str = "slurmstepd has not set it; add spank_gpu_mem.so to plugstack.conf";
    let inspection = |card: &CardCap, counts| Inspection {
        job,
        uuid: card.card.uuid.clone(),
        counts,
    };
    if !record.was_tried {
        let not_tried = |card| inspection(card, Err(NOT_TRIED.to_owned()));
        return record.cards.iter().map(not_tried).collect();
    }
    let Some(cgroup) = &record.cgroup else {
        return Vec::new();
    };
    let read = |card| {
        inspection(
            card,
            counts(card, cgroup).map_err(|error| error.to_string()),
        )
    };
    record.capped_cards().map(read).collect()
}

/// Reads the caps of running jobs. It also lifts those that killed slurmstepds have left, once nothing
/// runs under them, and adds to `errors` if that fails. A record that a slurmstepd has locked is passed over.
pub fn all(node: &NodeFolder, errors: &mut Vec<String>) -> Vec<Inspection> {
    let mut inspections = Vec::new();
    for job in node.capped_job_ids() {
        let locked = node.try_lock_cap(job);
        let Ok(Some(mut locked)) = locked.inspect_err(|error| errors.push(error.to_string()))
        else {
            continue;
        };
        if !node.job(job).stepds().is_empty() {
            // The job's next step must not wait for a driver that hangs here.
            let record = locked.unlock();
            inspections.extend(of_running_job(job, &record));
        } else if let Err(error) = lift_what_is_left(&mut locked) {
            errors.push(format!(
                "the cap that job {job} has left cannot be lifted: {error}"
            ));
        }
    }
    inspections
}

/// The next sweep then removes the record.
fn lift_what_is_left(locked: &mut LockedCap) -> Result {
    let Some(cgroup) = locked
        .record
        .cgroup
        .take_if(|own| !cgroup::has_processes(own))
    else {
        return Ok(());
    };
    // Once the cgroup has gone, there is no way to name it to the driver.
    let lifted = match cgroup.exists() {
        true => lift(&locked.record, &cgroup),
        false => Ok(()),
    };
    let _ = locked.save();
    lifted
}
