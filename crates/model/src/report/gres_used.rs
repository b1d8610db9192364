//! `gpu_mem` in a node's `GresUsed`, in the form that Slurm has for `shard`:
//! `gpu_mem:a100:600(600/1000,0/1000)`. There is an entry for each run of cards of one type, so the
//! pairs are in the order of the node's cards.

use std::fmt::Write;

use crate::GPU_MEM;
use crate::gres::{Entry, NO_TYPE, entries};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CardMemory<'a> {
    pub gpu_type: Option<&'a str>,
    pub used: u64,
    /// 0 until the controller knows it.
    pub pool: u64,
}

/// Slurm's text, with these cards in place of its `gpu_mem` entries.
pub fn with_memory(gres_used: &str, cards: &[CardMemory]) -> String {
    let others = entries(gres_used).filter(|entry| entry.name != GPU_MEM);
    let mut text = String::new();
    for entry in others {
        text.extend([entry.text, ","]);
    }
    for run in cards.chunk_by(|first, second| first.gpu_type == second.gpu_type) {
        let gpu_type = run[0].gpu_type.unwrap_or(NO_TYPE);
        let used: u64 = run.iter().map(|card| card.used).sum();
        // Writing to a string cannot fail.
        _ = write!(text, "{GPU_MEM}:{gpu_type}:{used}(");
        for CardMemory { used, pool, .. } in run {
            _ = write!(text, "{used}/{pool},");
        }
        text.pop();
        text += "),";
    }
    text.pop();
    text
}

/// The cards of one entry. Slurm writes a job's share in the same way. `None` for any other form.
pub fn cards_in<'a>(entry: Entry<'a>) -> Option<Vec<CardMemory<'a>>> {
    let parse_pair = |pair: &str| {
        let (used, pool) = pair.split_once('/')?;
        Some(CardMemory {
            gpu_type: entry.gres_type(),
            used: used.parse().ok()?,
            pool: pool.parse().ok()?,
        })
    };
    entry.detail.split(',').map(parse_pair).collect()
}
