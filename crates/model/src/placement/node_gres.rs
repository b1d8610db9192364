//! A node's `Gres=` value, as slurm.conf holds it and `sinfo` prints it.

use crate::placement::capacity::CardBound;
use crate::request::Share;
use crate::{GPU, GPU_MEM};

/// One `name[:type][:no_consume][:count]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Offer<'a> {
    pub name: &'a str,
    pub gres_type: Option<&'a str>,
    pub no_consume: bool,
    pub count: u64,
}

/// A count with Slurm's suffixes, which multiply by 1024, or by 1000 when they end in plain `B`.
pub fn parse_count(text: &str) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit());
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let number: u64 = number.parse().ok()?;
    let suffix = suffix.to_ascii_lowercase();
    let Some(letter) = suffix.chars().next() else {
        return Some(number);
    };
    let power = "kmgtp".find(letter)? as u32 + 1;
    let base: u64 = match &suffix[1..] {
        "" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    number.checked_mul(base.pow(power))
}

pub fn offers(gres: &str) -> impl Iterator<Item = Offer<'_>> {
    // A registered node's entries end in their sockets, "(S:0,2)", which may hold commas.
    let outside_brackets = gres.split(['(', ')']).step_by(2);
    let entries = outside_brackets.flat_map(|part| part.split(','));
    entries.filter(|entry| !entry.is_empty()).map(|entry| {
        let (rest, count) = entry
            .rsplit_once(':')
            .and_then(|(rest, last)| Some((rest, parse_count(last)?)))
            .unwrap_or((entry, 1));
        let mut fields = rest.split(':');
        Offer {
            name: fields.next().unwrap_or_default(),
            no_consume: fields.clone().any(|field| field == "no_consume"),
            gres_type: fields.find(|field| *field != "no_consume"),
            count,
        }
    })
}

fn gpus<'a>(gres: &'a str, of_type: Option<&str>) -> impl Iterator<Item = Offer<'a>> {
    offers(gres)
        .filter(|offer| offer.name == GPU && offer.count > 0)
        .filter(move |gpu| of_type.is_none() || gpu.gres_type == of_type)
}

/// The number of GPUs of one type, or of all.
pub fn gpu_count(gres: &str, of_type: Option<&str>) -> u64 {
    gpus(gres, of_type).fold(0, |sum, gpu| sum.saturating_add(gpu.count))
}

/// The one type of a node's GPUs, if its `gpu_mem` count has none.
pub fn type_under_untyped_count(gres: &str) -> Option<&str> {
    offers(gres).find(|offer| offer.name == GPU_MEM && offer.gres_type.is_none())?;
    let first = gpus(gres, None).next()?;
    first
        .gres_type
        .filter(|_| first.count == gpu_count(gres, None))
}

/// Slurm cannot find a type in a count that has none. Where the share's type is under such
/// a count, this drops the type and returns the nodes to exclude instead. `nodes` gives
/// each node's name and `Gres=` value.
pub fn trade_type_for_nodes<'a, Nodes: Iterator<Item = (&'a str, &'a str)>>(
    share: &mut Share,
    nodes: impl Fn() -> Nodes,
) -> Vec<&'a str> {
    let untyped = |wanted: &mut String| {
        nodes().any(|(_, gres)| type_under_untyped_count(gres) == Some(wanted))
    };
    let Some(wanted) = share.gpu_type.take_if(untyped) else {
        return Vec::new();
    };
    nodes()
        .filter(|(_, gres)| gpus(gres, None).any(|gpu| gpu.gres_type != Some(&wanted)))
        .map(|(name, _)| name)
        .collect()
}

/// What to assume where the config alone does not give a card's size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// One card may hold nearly all of an untyped count: never too low.
    AssumeTotal,
    /// The cards are equal: never above the largest.
    AssumeEqual,
}

/// The size of the cards of each type on a node, from its `Gres=` value alone.
pub fn card_bounds(gres: &str, unknown: Unknown) -> Vec<CardBound<'_>> {
    let mut bounds = Vec::new();
    for memory in offers(gres).filter(|offer| offer.name == GPU_MEM && offer.count > 0) {
        let cards = gpu_count(gres, memory.gres_type);
        for gpu in gpus(gres, memory.gres_type) {
            let one_model = gpu.gres_type.is_some() && gpu.count == cards;
            let even = one_model || unknown == Unknown::AssumeEqual;
            bounds.push(CardBound {
                gpu_type: gpu.gres_type.filter(|_| one_model),
                mib: memory.count.div_ceil(if even { cards } else { 1 }),
            });
        }
    }
    bounds
}
