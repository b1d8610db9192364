//! A slurmstepd's part, as root. None of it fails a step, as the guard and the watchdog still hold the job.

use std::path::{Path, PathBuf};

use gpu_mem_model::{Error, Result, error, refuse};
use gpu_mem_state::cap::{CardCap, LockedCap};
use gpu_mem_state::records::NodeFolder;
use gpu_mem_vendor::cap::Cap;
use gpu_mem_vendor::timeout::within;

use super::{available_for, cgroup, lift};

fn save(cap: &LockedCap) -> Result {
    cap.save().map_err(|cause| {
        error!(
            Daemon,
            "cannot record the cap: {cause}", "see that root can write to /run"
        )
    })
}

fn set_and_read_back(cap: &dyn Cap, controller: &str, cgroup: &Path, bytes: u64) -> Result {
    cgroup::enable(controller, cgroup)?;
    cap.set(cgroup, Some(bytes))?;
    let limit = cap.read(cgroup)?.limit;
    if limit != Some(bytes) {
        let limit = limit.map_or("none".to_owned(), |limit| format!("{limit}"));
        refuse!(
            Driver,
            "the driver has accepted a limit of {bytes} bytes, and gives it back as {limit}",
            "write KernelCap=no in gpu_mem.conf, and please report it"
        );
    }
    Ok(())
}

/// `Ok` may hold the reason that the card has no cap to set, which is no fault.
fn cap_card(wanted: &CardCap, cgroup: Result<PathBuf>) -> Result<Option<Error>> {
    let (cap, controller) = match available_for(&wanted.card, cgroup.clone().map(drop)) {
        Ok(found) => found,
        Err(reason) => return Ok(Some(reason)),
    };
    let outcome = set_and_read_back(&*cap, controller, &cgroup?, wanted.bytes);
    // The driver is to stay open until slurmstepd ends, or it could forget the limit.
    std::mem::forget(cap);
    outcome.map(|()| None)
}

/// Sets the cap, if the job is to have one, and gives the reason for each card that goes without.
/// Each step sets it, as Slurm may have made the job's cgroup anew since the last.
pub fn hold(node: &NodeFolder, job: u32) -> Result<Vec<Error>> {
    let Some(mut locked) = node.lock_cap(job)? else {
        return Ok(Vec::new());
    };
    let cgroup = cgroup::of_own_job();
    let record = &mut locked.record;
    record.was_tried = true;
    record.holders.push(std::process::id());
    record.cgroup = cgroup.clone().ok().or(record.cgroup.take());
    let by_earlier_steps: Vec<_> = record.cards.iter().map(|card| card.is_capped).collect();
    // First, so that a limit is lifted even if this process is killed as it sets it.
    for card in &mut record.cards {
        card.is_capped |= cgroup.is_ok();
    }
    save(&locked)?;
    let (mut reasons, mut fault) = (Vec::new(), None);
    let timeout = locked.record.driver_timeout;
    for (card, was_capped) in locked.record.cards.iter_mut().zip(by_earlier_steps) {
        let (wanted, cgroup) = (card.clone(), cgroup.clone());
        let work = move || cap_card(&wanted, cgroup);
        match within(timeout, work) {
            Ok(None) => {}
            Ok(Some(reason)) => {
                card.is_capped = was_capped;
                reasons.push(reason);
            }
            Err(error) => fault = Some(error),
        }
    }
    save(&locked)?;
    fault.map_or(Ok(reasons), Err)
}

/// Call once the step's processes have ended, and before Slurm removes its cgroup. After a failure it
/// can be called again.
pub fn release(node: &NodeFolder, job: u32) -> Result {
    let Some(mut locked) = node.lock_cap(job)? else {
        return Ok(());
    };
    let (record, live) = (&mut locked.record, node.job(job).stepds());
    if !live.contains(&std::process::id()) {
        refuse!(
            Daemon,
            "cannot tell which of the job's steps still run",
            "see that root can read /run"
        );
    }
    record
        .holders
        .retain(|pid| *pid != std::process::id() && live.contains(pid));
    if let Some(cgroup) = record.cgroup.clone().filter(|_| record.holders.is_empty()) {
        let set = record.clone();
        within(record.driver_timeout, move || lift(&set, &cgroup))?;
        record.cgroup = None;
    }
    save(&locked)
}
