//! Splits a node's `gpu_mem` counts into one pool for each GPU.

use std::collections::BTreeSet;

use crate::node::inventory::Device;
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

/// The MiB of each GPU, given the GPUs' types in order. The pools add up to the counts. With the
/// driver's word on every GPU they are in proportion to its memory, and otherwise even.
pub fn split(
    counts: &[Count],
    gpu_types: &[Option<&str>],
    known: Option<&[&Device]>,
) -> Result<Vec<u64>, Refusal> {
    if gpu_types.is_empty() {
        refuse!(
            "the node offers gpu_mem but no gpu; add gpu:N to its Gres= in slurm.conf \
             and a line such as \"Name=gpu File=/dev/nvidia0\" to gres.conf"
        );
    }
    check_types(counts, gpu_types, known.is_some())?;
    let mut pools = vec![0; gpu_types.len()];
    for count in counts {
        let cards: Vec<usize> = (0..gpu_types.len())
            .filter(|&card| count.gpu_type.is_none() || count.gpu_type == gpu_types[card])
            .collect();
        if let Some(known) = known {
            check_against_driver(
                count,
                &cards.iter().map(|&card| known[card]).collect::<Vec<_>>(),
            )?;
        }
        check_count(count, cards.len() as u64)?;
        let weight = |card: usize| known.map_or(1, |known| known[card].total_mib);
        let total_weight: u64 = cards.iter().map(|&card| weight(card)).sum();
        cards
            .iter()
            .for_each(|&card| pools[card] = count.mib * weight(card) / total_weight);
        // Rounding down left less than one MiB for each card, and room for it.
        let left = count.mib - cards.iter().map(|&card| pools[card]).sum::<u64>();
        cards
            .iter()
            .take(left as usize)
            .for_each(|&card| pools[card] += 1);
    }
    Ok(pools)
}

fn check_against_driver(count: &Count, devices: &[&Device]) -> Result<(), Refusal> {
    let name = count.name();
    if count.mib > devices.iter().map(|device| device.total_mib).sum() {
        let usable: u64 = devices.iter().map(|device| device.usable_mib()).sum();
        refuse!(
            "{name}:{} is more than the cards hold; the count is in MiB, with no suffix. \
             Write {name}:{usable} in slurm.conf and Count={usable} in gres.conf",
            count.mib
        );
    }
    // The controller remembers each pool by its position, and only NVML's order outlasts a reboot.
    let unequal = devices
        .windows(2)
        .any(|pair| pair[0].total_mib != pair[1].total_mib);
    if unequal && !devices.is_sorted_by_key(|device| device.index) {
        refuse!(
            "{name} covers unequal GPUs that gres.conf does not list in NVML's order; \
             write the lines that `sgpumem config` prints"
        );
    }
    Ok(())
}

fn check_types(
    counts: &[Count],
    gpu_types: &[Option<&str>],
    sizes_known: bool,
) -> Result<(), Refusal> {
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
    let one_count_will_do =
        counted == BTreeSet::from([None]) && (present.len() == 1 || sizes_known);
    if one_count_will_do || counted == present && !present.contains(&None) {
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
