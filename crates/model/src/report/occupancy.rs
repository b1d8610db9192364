//! Who holds what of each card. A node's `GresUsed` has each card's type, size and use, and its jobs
//! have the rest. For a node that has not registered, it is worked out from `Gres=` and the jobs.

use std::collections::HashMap;
use std::iter;

use serde::Serialize;

use super::gres_used::{CardMemory, cards_in};
use super::snapshot::{Job, Node, Phase, Snapshot};
use crate::gres::{self, Entry};
use crate::placement::node_gres::gpu_count;
use crate::{GPU, GPU_MEM, MOST_GPUS, hostlist};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Free,
    Shared,
    Whole,
    /// A job that `PrivateData` hides may have a share of it.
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

/// One card of a node. `None` stands for what Slurm does not tell, and for a type that is not set.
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
    /// By `KeepWhole`.
    pub takes_no_shares: bool,
    pub jobs: Vec<Holder>,
}

/// A job, and the list of GRES that it holds on one node.
type Holding<'a> = (&'a Job, &'a str);

/// The cards of each node that offers `gpu_mem`.
pub fn of_cluster(snapshot: &Snapshot) -> Vec<(&Node, Vec<CardUse>)> {
    let holdings = holdings_by_node(&snapshot.jobs);
    let mut nodes = Vec::new();
    for node in &snapshot.nodes {
        if entries_for(GPU_MEM, &node.gres).next().is_some() {
            let here = holdings.get(&node.name).map_or(&[][..], Vec::as_slice);
            nodes.push((node, of_node(node, here, snapshot.jobs_are_private)));
        }
    }
    nodes
}

fn entries_for<'a>(name: &'static str, list: &'a str) -> impl Iterator<Item = Entry<'a>> {
    gres::entries(list).filter(move |entry| entry.name == name)
}

fn holdings_by_node(jobs: &[Job]) -> HashMap<String, Vec<Holding<'_>>> {
    let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
    for job in jobs.iter().filter(|job| job.phase == Phase::Holding) {
        let nodes = hostlist::expand(&job.nodes).unwrap_or_default();
        for (node, list) in nodes.into_iter().zip(&job.holdings) {
            by_node.entry(node).or_default().push((job, list.as_str()));
        }
    }
    by_node
}

fn of_node(node: &Node, holdings: &[Holding], jobs_are_private: bool) -> Vec<CardUse> {
    let card_count = gpu_count(&node.gres, None).min(MOST_GPUS) as usize;
    let memory = memory_of_each_card(node).filter(|cards| cards.len() == card_count);
    let may_hide_shares = jobs_are_private && memory.is_none() && !has_no_shares(node);
    let state = if may_hide_shares {
        State::Unknown
    } else {
        State::Free
    };
    let mut cards: Vec<_> = (0..card_count)
        .map(|index| CardUse::new(index, state))
        .collect();

    // Nodes and jobs are fetched at different moments and may disagree, so the node's own list
    // of whole GPUs is used only where the jobs that hold them may be hidden.
    if jobs_are_private {
        for entry in entries_for(GPU, &node.gres_used) {
            record_whole_gpus(&mut cards, entry, None);
        }
    }
    for &(job, list) in holdings {
        for entry in entries_for(GPU, list) {
            record_whole_gpus(&mut cards, entry, Some(job));
        }
        for entry in entries_for(GPU_MEM, list) {
            record_share(&mut cards, entry, job);
        }
    }
    for (card, memory) in cards.iter_mut().zip(memory.iter().flatten()) {
        card.take_from_node(memory, jobs_are_private);
    }
    fill_in_types(&mut cards, &node.gres);
    for (position, card) in cards.iter_mut().enumerate() {
        if card.size_mib.is_none() {
            card.size_mib = configured_size(&node.gres, card.gpu_type.as_deref(), position);
        }
        card.add_up(jobs_are_private);
    }
    cards
}

fn memory_of_each_card(node: &Node) -> Option<Vec<CardMemory<'_>>> {
    let runs: Option<Vec<_>> = entries_for(GPU_MEM, &node.gres_used)
        .map(cards_in)
        .collect();
    Some(runs?.concat())
}

/// `IDLE` alone does not show it: a node is idle while its jobs are suspended, and they keep
/// their GRES. Nor does `GresUsed` alone: before Slurm 23.11.5 it can leave out a shared card.
fn has_no_shares(node: &Node) -> bool {
    node.state.starts_with("IDLE")
        && entries_for(GPU_MEM, &node.gres_used).all(|entry| entry.count() == 0)
}

/// Reads an entry such as `gpu:a100:2(IDX:0,3)`.
fn record_whole_gpus(cards: &mut [CardUse], entry: Entry, job: Option<&Job>) {
    for index in listed_cards(entry.detail) {
        if let Some(card) = cards.get_mut(index) {
            card.mark(State::Whole, entry.gres_type());
            card.jobs.extend(job.map(|job| Holder::new(job, None)));
        }
    }
}

/// Reads `gpu_mem:600(IDX:1)`. From Slurm 23.11 the same share is `gpu_mem:600(0/1000,600/1000)`,
/// which also gives the size of every card on the node.
fn record_share(cards: &mut [CardUse], entry: Entry, job: &Job) {
    let hold = |card: &mut CardUse, mib| {
        card.mark(State::Shared, entry.gres_type());
        card.jobs.push(Holder::new(job, Some(mib)));
    };
    if let Some(amounts) = cards_in(entry) {
        for (
            card,
            CardMemory {
                used: held_mib,
                pool,
                ..
            },
        ) in cards.iter_mut().zip(amounts)
        {
            card.size_mib = Some(pool);
            if held_mib > 0 {
                hold(card, held_mib);
            }
        }
    } else {
        for index in listed_cards(entry.detail) {
            if let Some(card) = cards.get_mut(index) {
                hold(card, entry.count());
            }
        }
    }
}

/// The positions in `IDX:0,2-3`. For none, Slurm prints `IDX:` or `IDX:N/A`.
fn listed_cards(detail: &str) -> Vec<usize> {
    let ranges = detail.strip_prefix("IDX:");
    ranges.and_then(hostlist::numbers).unwrap_or_default()
}

/// Gives a type to the cards that no holding has named. `Gres=` says how many cards of each type
/// the node has, but not at which positions.
fn fill_in_types(cards: &mut [CardUse], node_gres: &str) {
    let mut types_left: Vec<_> = entries_for(GPU, node_gres)
        .flat_map(|gpus| iter::repeat_n(gpus.gres_type(), gpus.count().min(MOST_GPUS) as usize))
        .collect();
    for named in cards.iter().filter_map(|card| card.gpu_type.as_deref()) {
        if let Some(at) = types_left.iter().position(|&left| left == Some(named)) {
            types_left.remove(at);
        }
    }
    let unnamed: Vec<_> = cards
        .iter_mut()
        .filter(|card| card.gpu_type.is_none())
        .collect();
    let one_type_left = types_left.windows(2).all(|pair| pair[0] == pair[1]);
    // With several types left, a row can show a type or a position, but not both. A size or a
    // job is known by position, so then the position stays.
    let known_by_position = unnamed
        .iter()
        .any(|card| card.size_mib.is_some() || !card.jobs.is_empty());
    if !one_type_left && known_by_position {
        return;
    }
    for (card, gpu_type) in unnamed.into_iter().zip(types_left) {
        card.gpu_type = gpu_type.map(String::from);
        if !one_type_left {
            card.index = None;
        }
    }
}

/// A card's equal part of the `gpu_mem` count that covers it. There is none if the count covers
/// cards of several types, as they may differ in size.
fn configured_size(node_gres: &str, gpu_type: Option<&str>, position: usize) -> Option<u64> {
    // A restarted 22.05 controller shows a count of 0 until a node with shares has registered.
    let memory = entries_for(GPU_MEM, node_gres)
        .filter(|memory| memory.count() > 0)
        .find(|memory| memory.gres_type().is_none() || memory.gres_type() == gpu_type)?;
    let covered_cards = gpu_count(node_gres, memory.gres_type());
    let cards_of_this_type = entries_for(GPU, node_gres)
        .filter(|gpus| gpus.gres_type() == gpu_type)
        .fold(0u64, |sum, gpus| sum.saturating_add(gpus.count()));
    if covered_cards == 0 || covered_cards != cards_of_this_type {
        return None;
    }
    // The first cards under a count get one MiB each of its remainder. Which are the first is
    // known only where the count covers the whole node.
    let covers_node = covered_cards == gpu_count(node_gres, None);
    let gets_remainder = covers_node && (position as u64) < memory.count() % covered_cards;
    Some(memory.count() / covered_cards + u64::from(gets_remainder))
}

impl Holder {
    fn new(job: &Job, mib: Option<u64>) -> Self {
        Self {
            job: job.id,
            uid: job.user,
            name: job.name.clone(),
            mib,
        }
    }
}

impl CardUse {
    fn new(index: usize, state: State) -> Self {
        Self {
            index: Some(index),
            gpu_type: None,
            state,
            size_mib: None,
            allocated_mib: None,
            free_mib: None,
            takes_no_shares: false,
            jobs: Vec::new(),
        }
    }

    fn mark(&mut self, state: State, gpu_type: Option<&str>) {
        self.state = state;
        if let Some(gpu_type) = gpu_type {
            self.gpu_type = Some(gpu_type.to_owned());
        }
    }

    /// The jobs are fetched later than the node, so their shares count where all can be seen.
    fn take_from_node(&mut self, memory: &CardMemory, jobs_are_private: bool) {
        let is_shared = jobs_are_private && memory.used > 0;
        self.mark(
            if is_shared { State::Shared } else { self.state },
            memory.gpu_type,
        );
        self.size_mib = Some(memory.pool).filter(|&mib| mib > 0);
        self.allocated_mib = is_shared.then_some(memory.used);
    }

    /// Sets what is allocated and what is free, from the state, the size and the holders.
    fn add_up(&mut self, jobs_are_private: bool) {
        self.allocated_mib = match self.state {
            State::Free => Some(0),
            State::Whole => self.size_mib,
            State::Unknown => None,
            // Hidden jobs may have shares beside those that are shown.
            State::Shared if jobs_are_private => self.allocated_mib,
            State::Shared => {
                let shares = self.jobs.iter().filter_map(|holder| holder.mib);
                Some(shares.fold(0, u64::saturating_add))
            }
        };
        self.free_mib = match (self.state, self.size_mib, self.allocated_mib) {
            (State::Whole, _, _) => Some(0),
            // More than the size is allocated where a count has been lowered under running jobs.
            (_, Some(size), Some(allocated)) => Some(size.saturating_sub(allocated)),
            _ => None,
        };
    }
}
