//! Splits a node's `gpu_mem` counts into one pool for each GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Count;
use super::inventory::Device;
use crate::gres::entry_text;
use crate::size::{LARGEST_CARD_MIB, SMALLEST_SHARE_MIB};
use crate::{Change, Error, GPU_MEM, Result, error, refuse};

/// What is known of the cards' memory.
#[derive(Debug, Clone, Copy)]
pub enum Sizes<'a> {
    /// The driver's word on every GPU, in order. Pools are then in proportion to their cards.
    Known(&'a [&'a Device]),
    /// Nothing, so the cards under one count are taken to be equal and must be of one type.
    Unknown,
    /// Nothing here, but the node's own driver may know.
    KnownOnlyThere,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Split {
    /// The MiB of each GPU. They add up to the counts.
    pub pools: Vec<u64>,
    pub warnings: Vec<Error>,
}

/// `gpu_types` has an item for each GPU, in order.
pub fn split(counts: &[Count], gpu_types: &[Option<&str>], sizes: Sizes) -> Result<Split> {
    if gpu_types.is_empty() {
        refuse!(
            NodeLines,
            "the node offers gpu_mem but no gpu",
            "add gpu:N to its Gres= in slurm.conf and a line such as \"Name=gpu File=/dev/nvidia0\" to gres.conf",
            Change::DescribeCards
        );
    }
    check_each_is_counted_once(counts)?;
    check_types(counts, gpu_types, sizes)?;
    let (mut pools, mut warnings) = (vec![0; gpu_types.len()], Vec::new());
    for count in counts {
        let is_under_it = |&card: &usize| {
            count.gpu_type.is_none() || count.gpu_type.as_deref() == gpu_types[card]
        };
        let cards: Vec<usize> = (0..gpu_types.len()).filter(is_under_it).collect();
        let mut weights = vec![1; cards.len()];
        if let Sizes::Known(known) = sizes {
            let devices: Vec<_> = cards.iter().map(|&card| known[card]).collect();
            warnings.extend(check_against_driver(count, counts, &devices)?);
            weights = devices.iter().map(|device| device.total_mib).collect();
        }
        check_is_plausible(count, counts, cards.len() as u64)?;
        let total_weight: u64 = weights.iter().sum();
        for (&card, weight) in cards.iter().zip(weights) {
            pools[card] = count.mib * weight / total_weight;
        }
        // Rounding down left less than one MiB for each card, and room for it.
        let left = count.mib - cards.iter().map(|&card| pools[card]).sum::<u64>();
        for &card in cards.iter().take(left as usize) {
            pools[card] += 1;
        }
    }
    Ok(Split { pools, warnings })
}

fn entry(count: &Count, mib: u64) -> String {
    entry_text(GPU_MEM, count.gpu_type.as_deref(), mib)
}

/// The node's counts, with `mib` in place of `changed`.
fn with_count(counts: &[Count], changed: &Count, mib: u64) -> Change {
    let new = |count: &Count| {
        (
            count.gpu_type.clone(),
            if count == changed { mib } else { count.mib },
        )
    };
    Change::SetCounts(counts.iter().map(new).collect())
}

fn check_each_is_counted_once(counts: &[Count]) -> Result {
    let mut totals = BTreeMap::<_, u64>::new();
    for count in counts {
        let total = totals.entry(count.gpu_type.clone()).or_default();
        *total = total.saturating_add(count.mib);
    }
    let Some(part) = counts
        .iter()
        .find(|count| count.mib != totals[&count.gpu_type])
    else {
        return Ok(());
    };
    let (mib, total) = (part.mib, totals[&part.gpu_type]);
    let of_type = part
        .gpu_type
        .as_ref()
        .map_or(String::new(), |name| format!(" Type={name}"));
    let error = error!(
        NodeLines,
        "gres.conf counts {mib} MiB on a line where slurm.conf has {total}",
        "write one line, Name=gpu_mem{of_type} Count={total}, or change Gres= to match: both files need the same Type and Count",
        Change::SetCounts(totals.into_iter().collect())
    );
    Err(error.at(&part.place))
}

fn check_types(counts: &[Count], gpu_types: &[Option<&str>], sizes: Sizes) -> Result {
    let counted: BTreeSet<_> = counts
        .iter()
        .map(|count| count.gpu_type.as_deref())
        .collect();
    let present: BTreeSet<_> = gpu_types.iter().copied().collect();
    let one_count_will_do = present.len() == 1 || !matches!(sizes, Sizes::Unknown);
    if counted == BTreeSet::from([None]) && one_count_will_do
        || counted == present && !present.contains(&None)
    {
        return Ok(());
    }
    let total = counts
        .iter()
        .fold(0, |sum: u64, count| sum.saturating_add(count.mib));
    if present.contains(&None) {
        refuse!(
            NodeLines,
            "gpu_mem and gpu do not have the same types, and some GPUs have none",
            "in slurm.conf and gres.conf, give a Type to all of them or to none",
            Change::SetCounts(vec![(None, total)])
        );
    }
    let entries: Vec<_> = present
        .iter()
        .flatten()
        .map(|name| format!("gpu_mem:{name}:MIB"))
        .collect();
    let entries = entries.join(",");
    // Where there are several types, only the driver knows how much each has.
    let change = match present.len() {
        1 => Change::SetCounts(vec![(None, total)]),
        _ => Change::DescribeCards,
    };
    refuse!(
        NodeLines,
        "gpu_mem must have one count for each type of GPU on the node",
        "write {entries} in its Gres= in slurm.conf, and a line \"Name=gpu_mem Type=TYPE Count=MIB\" \
         for each in gres.conf, where MIB is the total of that type",
        change
    )
}

/// `Ok` may hold a warning.
fn check_against_driver(
    count: &Count,
    counts: &[Count],
    devices: &[&Device],
) -> Result<Option<Error>> {
    let usable: u64 = devices.iter().map(|device| device.usable_mib()).sum();
    let (written, right) = (entry(count, count.mib), entry(count, usable));
    let change = with_count(counts, count, usable);
    if count.mib > devices.iter().map(|device| device.total_mib).sum() {
        refuse!(
            NodeLines,
            "{written} is more than the cards hold",
            "write {right} in slurm.conf and Count={usable} in gres.conf: the count is in MiB, with no suffix",
            change
        );
    }
    // The controller remembers each pool by its position, and only the driver's order outlasts a reboot.
    let are_unequal = devices
        .windows(2)
        .any(|pair| pair[0].total_mib != pair[1].total_mib);
    if are_unequal && !devices.is_sorted_by_key(|device| (device.maker, device.index)) {
        refuse!(
            NodeLines,
            "{written} covers unequal GPUs that gres.conf does not list in the driver's order",
            "write the lines that `sgpumem config` prints",
            Change::DescribeCards
        );
    }
    // A site may hold some back on purpose, but hardly a quarter.
    if count.mib >= usable / 4 * 3 {
        return Ok(None);
    }
    let (cards, each) = (devices.len(), count.mib / devices.len() as u64);
    Ok(Some(error!(
        NodeLines,
        "{written} is the total for {cards} GPU(s), so each offers about {each} MiB, and together they have {usable}",
        "unless the rest is held back on purpose, write {right} in slurm.conf and Count={usable} in gres.conf",
        change
    )))
}

fn check_is_plausible(count: &Count, counts: &[Count], cards: u64) -> Result {
    let is_plausible = |mib: &u64| (SMALLEST_SHARE_MIB..=LARGEST_CARD_MIB).contains(&(mib / cards));
    if is_plausible(&count.mib) {
        return Ok(());
    }
    let each = count.mib / cards;
    let (problem, meant) = if each < SMALLEST_SHARE_MIB {
        ("less than the smallest share", Some(count.mib * 1024))
    } else {
        // Slurm read 80G as 80 x 2^30, or 81920M as 81920 x 2^20.
        (
            "more than any GPU holds",
            count.mib.is_multiple_of(1 << 20).then_some(count.mib >> 20),
        )
    };
    let written = entry(count, count.mib);
    let mut error = error!(
        NodeLines,
        "{written} leaves {each} MiB for each of {cards} GPU(s), which is {problem}",
        "in slurm.conf and gres.conf write the node's total in MiB, with no suffix"
    );
    if let Some(meant) = meant.filter(is_plausible) {
        error.fix += &format!(", such as {} and Count={meant}", entry(count, meant));
        error = error.mended_by(with_count(counts, count, meant));
    }
    Err(error)
}
