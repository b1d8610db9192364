//! Whether a share can ever run. Slurm lets one that fits a node's total wait for ever.

use std::collections::BTreeSet;

use crate::request::Share;
use crate::{Refusal, quoted, refuse};

/// The most that one card can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CardBound<'a> {
    pub gpu_type: Option<&'a str>,
    pub mib: u64,
}

impl CardBound<'_> {
    fn has_type_of(&self, share: &Share) -> bool {
        share.gpu_type.is_none() || share.gpu_type.as_deref() == self.gpu_type
    }

    pub fn holds(&self, share: &Share) -> bool {
        self.has_type_of(share) && self.mib >= share.mib
    }
}

/// Stops at the first card that holds the share. `place` completes "no node ...".
pub fn check_fits<'a>(
    share: &Share,
    cards: impl IntoIterator<Item = CardBound<'a>>,
    place: &str,
) -> Result<(), Refusal> {
    let mut largest = None;
    let mut types = BTreeSet::new();
    for card in cards {
        if card.holds(share) {
            return Ok(());
        }
        if card.has_type_of(share) {
            largest = largest.max(Some(card.mib));
        }
        types.insert(card.gpu_type);
    }
    let of_type = match &share.gpu_type {
        Some(gpu_type) => format!(" of type {}", quoted(gpu_type)),
        None => String::new(),
    };
    if let Some(largest) = largest {
        refuse!(
            "{} MiB is more than any one GPU{of_type} {place} holds; the largest has {largest} MiB. \
             Ask for at most that, or for whole GPUs with --gres=gpu:N",
            share.mib
        );
    }
    if types.is_empty() {
        refuse!("no node {place} offers gpu_mem; `sinfo -o '%P %N %G'` shows which do");
    }
    let types: Vec<_> = types.into_iter().flatten().collect();
    if types.is_empty() {
        refuse!("no GPU{of_type} {place} offers gpu_mem; leave the type out");
    }
    refuse!(
        "no GPU{of_type} {place} offers gpu_mem; the types are {}",
        types.join(", ")
    )
}
