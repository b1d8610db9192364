//! What a job with whole GPUs is told under `MeasureWholeGpus`: its peak, and the share that would
//! have done.

use super::usage::{CardUse, Figures, place_of_card, request_for};
use crate::version::SlurmVersion;

/// The share that would have done in place of a card whose pool has `card_mib`. `None` if nothing
/// was measured, or that share would be the whole card.
pub fn share_in_place_of(card_mib: u64, figures: Figures) -> Option<u64> {
    figures.suggested_mib(None).filter(|&mib| mib < card_mib)
}

/// A line for each card, whose `share_mib` is its pool. `one_of_several` is this node's name in a
/// job that has others. Their use is unknown here, so such a job gets no advice.
pub fn lines(cards: &[CardUse], one_of_several: Option<&str>, slurm: SlurmVersion) -> Vec<String> {
    let describe = |(position, card): (usize, &CardUse)| {
        let place = place_of_card(position, cards.len(), one_of_several);
        let whole = format!("the whole GPU's {} MiB", card.share_mib);
        match card.figures.peak {
            0 => format!("no GPU memory use was measured{place} in {whole}"),
            peak => format!("peak GPU memory use{place} was {peak} MiB of {whole}"),
        }
    };
    let mut lines: Vec<_> = cards.iter().enumerate().map(describe).collect();
    if let (Some(last), None) = (lines.last_mut(), one_of_several) {
        last.extend(advice(cards, slurm));
    }
    lines
}

/// A share has one size on all of its cards.
fn advice(cards: &[CardUse], slurm: SlurmVersion) -> Option<String> {
    let smallest_card = cards.iter().map(|card| card.share_mib).min()?;
    let highest = Figures::highest(cards.iter().map(|card| card.figures));
    let share = request_for(share_in_place_of(smallest_card, highest)?);
    match cards.len() {
        1 => Some(format!("; a share of --gres={share} would do")),
        count if slurm.counts_each_card() => {
            Some(format!("; a share of --gres=gpu:{count},{share} would do"))
        }
        _ => None,
    }
}
