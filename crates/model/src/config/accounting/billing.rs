//! `TRESBillingWeights` under which a share bills its part of what its card bills.

use std::collections::{BTreeMap, BTreeSet};

use super::cards::CardKind;
use super::tres;
use crate::syntax::items;
use crate::{GPU, GPU_MEM};

/// A partition's weights, where shares of some of its cards bill nothing and the cards do.
#[derive(Debug, Clone, PartialEq)]
pub struct Rebilling {
    /// The whole new value.
    pub weights: String,
    /// The TRES that it adds.
    pub added: Vec<String>,
    /// The types whose shares still bill too little, as their nodes' counts have no type.
    pub uncounted_types: BTreeSet<String>,
}

/// The weight of one GPU. Slurm divides it by a suffix, as it does for `mem=0.25G`.
fn parse_weight(text: &str) -> Option<f64> {
    let at = text.find(|c: char| "kmgtp".contains(c.to_ascii_lowercase()));
    let (number, suffix) = text.split_at(at.unwrap_or(text.len()));
    let power = suffix
        .chars()
        .next()
        .and_then(|letter| "kmgtp".find(letter.to_ascii_lowercase()));
    Some(number.parse::<f64>().ok()? / 1024f64.powi(power.map_or(0, |power| power as i32 + 1)))
}

/// Rounded up, as Slurm rounds a job's billing down and a whole card's memory must bill as the card does.
fn weight_text(weight: f64) -> String {
    const SCALE: f64 = 1e10;
    ((weight * SCALE).ceil() / SCALE).to_string()
}

/// `None` if every card that bills has a weight for its shares. With `takes_largest`, which is
/// `PriorityFlags=MAX_TRES`, a job bills its largest GRES and not their sum.
pub fn rebill(weights: &str, cards: &BTreeSet<CardKind>, takes_largest: bool) -> Option<Rebilling> {
    let (mut kept, mut of_gpus, mut weighted) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
    for item in items(weights) {
        let (name, weight) = item.split_once('=')?;
        if let Some(gpu_type) = tres::type_counted(name, GPU_MEM) {
            // With a suffix, as `mem` has, it is a weight for 2²⁰ or 2³⁰ MiB, and so for nothing.
            if weight.ends_with(['M', 'G', 'T', 'm', 'g', 't']) {
                continue;
            }
            weighted.insert(gpu_type);
        } else if let Some(gpu_type) = tres::type_counted(name, GPU) {
            of_gpus.insert(gpu_type, parse_weight(weight)?);
        }
        kept.push(item.to_owned());
    }
    let per_mib = |card: &CardKind| {
        let weight = |gpu_type: &Option<String>| of_gpus.get(gpu_type).copied().unwrap_or(0.0);
        let own = card
            .gpu_type
            .as_ref()
            .map_or(0.0, |_| weight(&card.gpu_type));
        let bill = if takes_largest {
            own.max(weight(&None))
        } else {
            own + weight(&None)
        };
        bill / card.mib as f64
    };
    let is_unbilled = |card: &&CardKind| {
        let has_weight =
            weighted.contains(&None) || card.has_typed_count && weighted.contains(&card.gpu_type);
        !has_weight && per_mib(card) > 0.0
    };
    cards.iter().find(is_unbilled)?;

    // Every share bills the lowest rate, unless that would add to a type's own weight. Dearer types add the rest.
    let lowest = cards.iter().map(per_mib).reduce(f64::min);
    let common = lowest.filter(|_| weighted.is_empty()).unwrap_or(0.0);
    let mut added = BTreeMap::from_iter((common > 0.0).then_some((None, common)));
    let mut uncounted_types = BTreeSet::new();
    for card in cards
        .iter()
        .filter(is_unbilled)
        .filter(|card| per_mib(card) > common)
    {
        if card.has_typed_count {
            let weight = per_mib(card) - if takes_largest { 0.0 } else { common };
            added.insert(card.gpu_type.as_deref(), weight);
        } else {
            uncounted_types.extend(card.gpu_type.clone());
        }
    }
    let name = |gpu_type: &Option<&str>| tres::name(GPU_MEM, *gpu_type);
    kept.extend(
        (added.iter())
            .map(|(gpu_type, &weight)| format!("{}={}", name(gpu_type), weight_text(weight))),
    );
    Some(Rebilling {
        weights: kept.join(","),
        added: added.keys().map(name).collect(),
        uncounted_types,
    })
}
