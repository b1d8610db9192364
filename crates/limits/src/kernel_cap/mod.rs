//! Limits by the kernel's cap on the job's cgroup, which no process of the job can get around.
//!
//! slurmstepd's GRES hook records what is wanted, but runs before the job has a cgroup. So each step's
//! SPANK hooks set the cap, before its tasks start, and the last lifts it. The watchdog [`inspect`]s it.

pub mod cgroup;
pub mod inspect;
pub mod step;

use std::path::Path;

use gpu_mem_model::Result;
use gpu_mem_model::node::cards::Card;
use gpu_mem_state::cap::CapRecord;
use gpu_mem_vendor::cap::Cap;
use gpu_mem_vendor::cap_of;

/// A card's cap with the controller that it needs, or why this node has none for it. `slurm` says
/// whether Slurm's cgroups will do. What is wrong with the card comes first, as no setting would help that.
pub fn available_for(card: &Card, slurm: Result) -> Result<(Box<dyn Cap>, &'static str)> {
    let cap = cap_of(card)?;
    slurm?;
    let controller = cgroup::controller_for(&*cap)?;
    cap.check_covers_card()?;
    Ok((cap, controller))
}

/// NVML's manual says that removing a cgroup lifts its limit. But under `misc` the driver keeps the limit
/// by the cgroup's address in the kernel, where a later job's cgroup may then be. So it is lifted first.
fn lift(record: &CapRecord, cgroup: &Path) -> Result {
    let lift_one = |card| cap_of(card)?.set(cgroup, None);
    let outcomes: Vec<_> = record
        .capped_cards()
        .map(|one| lift_one(&one.card))
        .collect();
    outcomes.into_iter().collect()
}
