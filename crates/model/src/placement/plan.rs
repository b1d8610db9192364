//! What the scheduler asks of each node for a job's share: first what would place it best, and then
//! the least that would do.

use super::choice::{Need, Order, Placement};
use crate::request::{Cards, Share};

/// What the scheduler knows of a job beside its share.
#[derive(Debug, Clone, Copy)]
pub struct JobShape {
    /// Over all its nodes and tasks, as far as its options tell.
    pub total_mib: u64,
    pub least_nodes: u64,
    /// `--gres-flags=enforce-binding`.
    pub needs_near_cores: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub best: Order,
    /// The job can run wherever this can be met.
    pub least: Order,
}

pub fn plan(share: &Share, job: JobShape, placement: Placement) -> Plan {
    let need = |cards: u64, mib| Need {
        cards: cards as usize,
        mib,
    };
    let even_part = job.total_mib.div_ceil(job.least_nodes.max(1));
    let mib = share.mib;
    let (best, least) = match share.cards {
        Cards::PerNode(cards) => (need(cards, mib), need(cards, mib)),
        Cards::PerTask(cards) => (
            need(even_part.div_ceil(mib).max(cards), mib),
            need(cards, mib),
        ),
        Cards::OneForAllTasks => (need(1, even_part.max(mib)), need(1, mib)),
    };
    let order = |need, takes_any_card| Order {
        need,
        placement,
        takes_any_card,
    };
    // Only Slurm knows how many tasks a node gets, and which cards have free cores near them.
    let slurm_must_pick = job.needs_near_cores || !matches!(share.cards, Cards::PerNode(_));
    Plan {
        best: order(best, false),
        least: order(least, slurm_must_pick),
    }
}
