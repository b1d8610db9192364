//! Who holds what of each card, worked out from a snapshot. Slurm keeps no such table for users.

use std::collections::HashMap;

use serde::Serialize;

use super::snapshot::{Node, Phase, Snapshot};
use crate::hostlist;
use crate::placement::node_gres::{gpu_count, offers};
use crate::{GPU, GPU_MEM, MOST_GPUS};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Free,
    Shared,
    Whole,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Holder {
    pub job: u32,
    pub uid: u32,
    pub name: String,
    /// `None` for a whole GPU.
    pub mib: Option<u64>,
}

/// `None` is what cannot be known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CardUse {
    /// Its position on the node, as in `SLURM_JOB_GPUS`.
    pub index: Option<usize>,
    #[serde(rename = "type")]
    pub gpu_type: Option<String>,
    pub state: State,
    pub size_mib: Option<u64>,
    pub allocated_mib: Option<u64>,
    pub free_mib: Option<u64>,
    pub jobs: Vec<Holder>,
}

/// One `name[:type]:count(detail)` of a job's holdings or a node's `GresUsed`.
struct Held<'a> {
    name: &'a str,
    gpu_type: Option<&'a str>,
    count: u64,
    /// Each card with its MiB, where those are given.
    cards: Vec<(usize, Option<u64>)>,
    /// The size of every card on the node, where Slurm prints them.
    sizes: Vec<u64>,
}

fn parse_held(text: &str) -> impl Iterator<Item = Held<'_>> {
    // An absent type is printed as "(null)", so a detail is a bracket that follows a digit.
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(',');
        let ends = |&(at, character): &(usize, char)| {
            character == ',' || character == '(' && !rest[..at].ends_with(':')
        };
        let (entry, tail) = rest.split_at(
            rest.char_indices()
                .find(ends)
                .map_or(rest.len(), |(at, _)| at),
        );
        let (detail, after) = tail
            .strip_prefix('(')
            .and_then(|tail| tail.split_once(')'))
            .unwrap_or(("", tail));
        rest = after;
        let offer = offers(entry).next()?;
        let count = entry
            .rsplit(':')
            .next()
            .and_then(|count| count.parse().ok())
            .unwrap_or(0);
        let pairs = detail.split(',').map(|pair| {
            let (used, size) = pair.split_once('/')?;
            used.parse::<u64>().ok().zip(size.parse::<u64>().ok())
        });
        let pairs: Vec<_> = pairs.collect::<Option<_>>().unwrap_or_default();
        let indexes = detail
            .strip_prefix("IDX:")
            .and_then(hostlist::numbers)
            .unwrap_or_default();
        let used = pairs
            .iter()
            .enumerate()
            .filter(|(_, (used, _))| *used > 0)
            .map(|(card, (used, _))| (card, Some(*used)));
        Some(Held {
            name: offer.name,
            gpu_type: offer.gres_type.filter(|name| !name.is_empty()),
            count,
            cards: indexes
                .into_iter()
                .map(|card| (card, None))
                .chain(used)
                .collect(),
            sizes: pairs.iter().map(|(_, size)| *size).collect(),
        })
    })
}

/// The cards of each node that offers `gpu_mem`.
pub fn of_cluster(snapshot: &Snapshot) -> Vec<(&Node, Vec<CardUse>)> {
    let mut by_node: HashMap<String, Vec<(Holder, Held)>> = HashMap::new();
    for job in snapshot
        .jobs
        .iter()
        .filter(|job| job.phase == Phase::Holding)
    {
        for (node, holdings) in hostlist::expand(&job.nodes)
            .unwrap_or_default()
            .into_iter()
            .zip(&job.holdings)
        {
            let holder = Holder {
                job: job.id,
                uid: job.user,
                name: job.name.clone(),
                mib: None,
            };
            by_node
                .entry(node)
                .or_default()
                .extend(parse_held(holdings).map(|held| (holder.clone(), held)));
        }
    }
    (snapshot.nodes.iter())
        .filter(|node| offers(&node.gres).any(|offer| offer.name == GPU_MEM))
        .map(|node| {
            (
                node,
                of_node(
                    node,
                    by_node.remove(&node.name).unwrap_or_default(),
                    snapshot.jobs_are_private,
                ),
            )
        })
        .collect()
}

fn of_node(node: &Node, holdings: Vec<(Holder, Held)>, private: bool) -> Vec<CardUse> {
    let blank = |index| CardUse {
        index: Some(index),
        gpu_type: None,
        state: if private { State::Unknown } else { State::Free },
        size_mib: None,
        allocated_mib: None,
        free_mib: None,
        jobs: Vec::new(),
    };
    let mut cards: Vec<_> = (0..gpu_count(&node.gres, None).min(MOST_GPUS) as usize)
        .map(blank)
        .collect();
    let mut mark = |held: &Held, holder: Option<&Holder>| {
        cards
            .iter_mut()
            .zip(&held.sizes)
            .for_each(|(card, &size)| card.size_mib = Some(size));
        for &(index, mib) in held
            .cards
            .iter()
            .filter(|_| [GPU, GPU_MEM].contains(&held.name))
        {
            let Some(card) = cards.get_mut(index) else {
                continue;
            };
            let is_share = held.name == GPU_MEM;
            card.state = if is_share {
                State::Shared
            } else {
                State::Whole
            };
            card.gpu_type = held.gpu_type.map(String::from).or(card.gpu_type.take());
            let mib = is_share.then(|| mib.unwrap_or(held.count));
            card.jobs.extend(holder.map(|holder| Holder {
                mib,
                ..holder.clone()
            }));
        }
    };
    // Nodes and jobs are asked for at different moments, so the node's word counts only where jobs are hidden.
    parse_held(&node.gres_used)
        .filter(|held| private && held.name == GPU)
        .for_each(|held| mark(&held, None));
    holdings
        .iter()
        .for_each(|(holder, held)| mark(held, Some(holder)));
    name_types(&node.gres, &mut cards);
    // On an idle node nothing can be hidden.
    let idle = node.state.starts_with("IDLE");
    for (position, card) in cards.iter_mut().enumerate() {
        card.size_mib = card
            .size_mib
            .or_else(|| even_size(&node.gres, card.gpu_type.as_deref(), position));
        if card.state == State::Unknown && idle {
            card.state = State::Free;
        }
        card.allocated_mib = match card.state {
            State::Free => Some(0),
            State::Whole => card.size_mib,
            _ => (!private).then(|| card.jobs.iter().filter_map(|holder| holder.mib).sum()),
        };
        card.free_mib = match card.state {
            State::Whole => Some(0),
            _ => card
                .size_mib
                .zip(card.allocated_mib)
                .map(|(size, allocated)| size.saturating_sub(allocated)),
        };
    }
    cards
}

/// Slurm says how many cards of each type a node has, and where only for those in use.
fn name_types(gres: &str, cards: &mut [CardUse]) {
    let mut left: Vec<_> = offers(gres)
        .filter(|offer| offer.name == GPU)
        .flat_map(|offer| std::iter::repeat_n(offer.gres_type, offer.count.min(MOST_GPUS) as usize))
        .collect();
    for known in cards.iter().filter_map(|card| card.gpu_type.as_deref()) {
        left.iter()
            .position(|&name| name == Some(known))
            .map(|at| left.remove(at));
    }
    let one_type = left.windows(2).all(|pair| pair[0] == pair[1]);
    let anonymous_holders = cards
        .iter()
        .any(|card| card.gpu_type.is_none() && (card.size_mib.is_some() || !card.jobs.is_empty()));
    if one_type || !anonymous_holders {
        for (card, name) in cards
            .iter_mut()
            .filter(|card| card.gpu_type.is_none())
            .zip(left)
        {
            card.gpu_type = name.map(String::from);
            card.index = card.index.filter(|_| one_type);
        }
    }
}

/// A card's part of the count that covers it, if all the cards under that count are of one type.
fn even_size(gres: &str, gpu_type: Option<&str>, position: usize) -> Option<u64> {
    // A new 22.05 controller shows a count of 0 until a node with running shares has registered.
    let count = offers(gres).filter(|offer| offer.count > 0).find(|offer| {
        offer.name == GPU_MEM && (offer.gres_type.is_none() || offer.gres_type == gpu_type)
    })?;
    let cards = gpu_count(gres, count.gres_type);
    let alike: u64 = offers(gres)
        .filter(|gpu| gpu.name == GPU && gpu.gres_type == gpu_type)
        .map(|gpu| gpu.count)
        .sum();
    let gets_remainder =
        cards == gpu_count(gres, None) && (position as u64) < count.count.checked_rem(cards)?;
    (alike == cards).then(|| count.count / cards + u64::from(gets_remainder))
}
