//! Splits a node's `gpu_mem` counts into one pool for each GPU.

use std::collections::BTreeSet;

use crate::size::{LARGEST_CARD_MIB, SMALLEST_SHARE_MIB};
use crate::{Refusal, refuse};

/// One `gpu_mem` record, after Slurm has merged slurm.conf and gres.conf.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Count<'a> {
    pub gpu_type: Option<&'a str>,
    pub mib: u64,
}

impl Count<'_> {
    fn name(&self) -> String {
        match self.gpu_type {
            Some(gpu_type) => format!("gpu_mem:{gpu_type}"),
            None => "gpu_mem".to_owned(),
        }
    }
}

/// The MiB of each GPU, given the GPUs' types in order. The pools add up to the counts.
pub fn split(counts: &[Count], gpu_types: &[Option<&str>]) -> Result<Vec<u64>, Refusal> {
    if gpu_types.is_empty() {
        refuse!(
            "the node offers gpu_mem but no gpu; add gpu:N to its Gres= in slurm.conf \
             and a line such as \"Name=gpu File=/dev/nvidia0\" to gres.conf"
        );
    }
    check_types(counts, gpu_types)?;
    let mut pools = vec![0; gpu_types.len()];
    for count in counts {
        let cards: Vec<usize> = (0..gpu_types.len())
            .filter(|&card| count.gpu_type.is_none() || count.gpu_type == gpu_types[card])
            .collect();
        let card_count = cards.len() as u64;
        check_count(count, card_count)?;
        for (position, card) in (0..).zip(cards) {
            pools[card] = count.mib / card_count + u64::from(position < count.mib % card_count);
        }
    }
    Ok(pools)
}

fn check_types(counts: &[Count], gpu_types: &[Option<&str>]) -> Result<(), Refusal> {
    let mut counted = BTreeSet::new();
    for count in counts {
        // Slurm turns any excess of slurm.conf over gres.conf into one more record.
        if !counted.insert(count.gpu_type) {
            refuse!(
                "{} is counted more than once: gres.conf must have one gpu_mem line for each \
                 gpu_mem entry in the node's Gres= in slurm.conf, with the same Type and Count",
                count.name()
            );
        }
    }
    let present: BTreeSet<_> = gpu_types.iter().copied().collect();
    let one_count_for_equal_cards = counted == BTreeSet::from([None]) && present.len() == 1;
    if one_count_for_equal_cards || counted == present && !present.contains(&None) {
        return Ok(());
    }
    let typed: Vec<_> = present.iter().flatten().collect();
    if typed.len() < present.len() {
        refuse!(
            "gpu_mem and gpu do not have the same types, and some GPUs have none; \
             in slurm.conf and gres.conf, give a Type to all of them or to none"
        );
    }
    let line: Vec<_> = typed
        .iter()
        .map(|name| format!("gpu_mem:{name}:MIB"))
        .collect();
    refuse!(
        "gpu_mem must have one count for each type of GPU on the node; write {} in its Gres= in \
         slurm.conf, and a line \"Name=gpu_mem Type=TYPE Count=MIB\" for each in gres.conf, \
         where MIB is the total of that type",
        line.join(",")
    )
}

fn check_count(count: &Count, cards: u64) -> Result<(), Refusal> {
    let (name, mib) = (count.name(), count.mib);
    let (problem, meant) = if mib / cards < SMALLEST_SHARE_MIB {
        ("less than the smallest share", Some(mib * 1024))
    } else if mib / cards > LARGEST_CARD_MIB {
        // Slurm read 80G as 80 x 2^30, or 81920M as 81920 x 2^20.
        let meant = (mib % (1 << 20) == 0).then_some(mib >> 20);
        ("more than any GPU holds", meant)
    } else {
        return Ok(());
    };
    let example = match meant {
        Some(meant) => format!(", such as {name}:{meant} and Count={meant}"),
        None => String::new(),
    };
    refuse!(
        "{name}:{mib} leaves {} MiB for each of {cards} GPU(s), which is {problem}; in slurm.conf \
         and gres.conf write the node's total in MiB, with no suffix{example}",
        mib / cards
    )
}
