//! The environment of a job, step or task. `gres/gpu` has just had its turn.

use gpu_mem_model::cards::CardTable;
use gpu_mem_model::environment::{self, SHARE_VARIABLE, Selection, Target, Variables};

use super::table;
use crate::slurm::bitmap::Bitmap;
use crate::slurm::env::Environment;
use crate::slurm::sys;

/// The `gpu_mem` that is held on this node.
pub struct Allocation<'a> {
    pub cards: Option<Bitmap<'a>>,
    pub bound: Option<Bitmap<'a>>,
    pub mib: u64,
}

pub fn set(env: &mut Environment, target: Target, allocation: Allocation) {
    // SAFETY: it only reads the config.
    let confined =
        target != Target::PrologOrEpilog && unsafe { sys::gres_use_local_device_index() };
    let variables = table::with(|table| {
        if allocation.mib > 0 {
            return for_share(table, target, &allocation, confined);
        }
        // The job may have been submitted from inside one that has a share.
        env.unset(SHARE_VARIABLE);
        for_whole_gpus(table, env.get(target.positions_variable()), confined).unwrap_or_default()
    });
    for (name, value) in variables {
        env.set(name, &value);
    }
}

fn for_share(
    table: Option<&CardTable>,
    target: Target,
    share: &Allocation,
    confined: bool,
) -> Variables {
    let allocated = share.cards.map(Bitmap::positions).unwrap_or_default();
    if table.is_none() || allocated.is_empty() {
        log::error!("a job holds gpu_mem but no known GPU, and will see none; see slurmd's log");
    }
    let bound = share.bound.map(Bitmap::positions);
    let selection = Selection {
        allocated: &allocated,
        bound: bound.as_deref(),
        confined,
    };
    environment::for_share(
        table.unwrap_or(&CardTable::default()),
        target,
        selection,
        share.mib,
    )
}

/// Slurm's `gres/gpu` names cards by position. Beside our true numbers, that could point a
/// whole-GPU job at a shared card. It has just set or cleared `positions`.
fn for_whole_gpus(
    table: Option<&CardTable>,
    positions: Option<String>,
    confined: bool,
) -> Option<Variables> {
    let allocated = environment::parse_positions(&positions?)?;
    Some(environment::for_cuda(
        table?,
        Selection {
            allocated: &allocated,
            bound: None,
            confined,
        },
    ))
}
