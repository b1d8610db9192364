//! The counts of `gpu_mem` that a limit lacks, or has in the wrong unit.

use std::collections::{BTreeMap, BTreeSet};

use super::cards::CardKind;
use crate::policy::Limit;
use crate::size::SMALLEST_SHARE_MIB;

/// MiB, or MiB-minutes, by type of GPU. `None` is `gres/gpu_mem` itself.
pub type Counts = BTreeMap<Option<String>, u64>;

/// What lets shares hold as much memory as the limit's GPUs have. `cards` are those in its reach.
pub fn missing(limit: &Limit, cards: &BTreeSet<CardKind>) -> Counts {
    let mut counts = Counts::new();
    if limit.gpu_mem.iter().any(|(gpu_type, _)| gpu_type.is_none()) {
        return counts;
    }
    for entry @ (gpu_type, gpus) in &limit.gpus {
        let limited =
            || (cards.iter()).filter(|card| gpu_type.is_none() || card.gpu_type == *gpu_type);
        // With any smaller size, a limit of one GPU would forbid a share that fits one.
        let Some(card_mib) = limited().map(|card| card.mib).max() else {
            continue;
        };
        // A limit on a type that some nodes do not count would not hold there.
        let is_counted = limited().all(|card| card.has_typed_count);
        if gpu_type.is_some() && is_counted && !limit.uncovered().any(|other| other == entry) {
            continue;
        }
        // sacctmgr reads a signed number.
        let mib = gpus.saturating_mul(card_mib).min(i64::MAX as u64);
        let count = counts.entry(gpu_type.clone().filter(|_| is_counted));
        count
            .and_modify(|other| *other = mib.min(*other))
            .or_insert(mib);
    }
    counts
}

/// What was meant by counts that were written with a suffix: to sacctmgr `40G` is 40 × 2³⁰, and
/// `40960M` the same. It keeps only the product, so that is known by being large and round.
pub fn without_suffix(name: &str, limit: &Limit, cards: &BTreeSet<CardKind>) -> Counts {
    // A true count of MiB-minutes is large too, and often a multiple of 2²⁰.
    let unit = if name.contains("Mins") {
        1 << 30
    } else {
        1 << 20
    };
    let is_counterpart = |count: u64| {
        let matches = |gpus: u64| {
            cards
                .iter()
                .any(|card| gpus.checked_mul(card.mib) == Some(count))
        };
        limit.gpus.iter().any(|&(_, gpus)| matches(gpus))
    };
    let has_suffix = |count: u64| {
        count.is_multiple_of(unit) && count >> 20 >= SMALLEST_SHARE_MIB && !is_counterpart(count)
    };
    let suffixed = limit.gpu_mem.iter().filter(|(_, count)| has_suffix(*count));
    suffixed
        .map(|(gpu_type, count)| (gpu_type.clone(), count >> 20))
        .collect()
}
