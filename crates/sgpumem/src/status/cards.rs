//! What `status` shows, as data: the cards of the chosen nodes. `--json` prints it as it is.

use std::collections::HashSet;

use gpu_mem_model::placement::rules::Rules;
use gpu_mem_model::report::occupancy::{self, CardUse};
use gpu_mem_model::report::snapshot::Snapshot;
use gpu_mem_model::size::SMALLEST_SHARE_MIB;
use gpu_mem_node::{config_files, settings};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report<'a> {
    pub nodes: Vec<NodeReport<'a>>,
    /// By free GPU memory alone: CPUs, limits and the queue may still hold a job back.
    pub largest_request_now: Option<LargestRequest<'a>>,
    /// Whether some card's free memory is unknown, so that more may be free.
    pub has_unknowns: bool,
}

#[derive(Serialize)]
pub struct NodeReport<'a> {
    pub name: &'a str,
    pub state: &'a str,
    pub takes_jobs: bool,
    pub cards: Vec<CardUse>,
    /// The node's `Gres=`.
    #[serde(skip)]
    pub gres: &'a str,
}

#[derive(Serialize)]
pub struct LargestRequest<'a> {
    pub mib: u64,
    pub node: &'a str,
}

/// The cards of the nodes that have one of `names` and are in one of `partitions`. `None` stands
/// for any name, and an empty list for any partition.
pub fn report<'a>(
    snapshot: &'a Snapshot,
    names: Option<&[String]>,
    partitions: &[String],
) -> Report<'a> {
    let names = names.map(set_of);
    let partitions = set_of(partitions);
    let mut report = Report {
        nodes: Vec::new(),
        largest_request_now: None,
        has_unknowns: false,
    };
    let rules = settings::read(&config_files::slurm_conf_path())
        .unwrap_or_default()
        .rules;
    for (node, mut cards) in occupancy::of_cluster(snapshot) {
        let is_named = names
            .as_ref()
            .is_none_or(|names| names.contains(node.name.as_str()));
        let own_partitions: Vec<_> = (node.partitions.split(','))
            .filter(|name| partitions.is_empty() || partitions.contains(name))
            .collect();
        if is_named && !own_partitions.is_empty() {
            mark_kept_whole(&mut cards, &node.name, &own_partitions, &rules);
            report.add(NodeReport {
                name: &node.name,
                state: &node.state,
                takes_jobs: node.takes_jobs(),
                cards,
                gres: &node.gres,
            });
        }
    }
    report
}

/// Those that no job of these partitions can share.
fn mark_kept_whole(cards: &mut [CardUse], node: &str, partitions: &[&str], rules: &Rules) {
    let kept = partitions
        .iter()
        .map(|&name| rules.of_partition(Some(name)).kept_whole(node));
    for card in cards.iter_mut().take(kept.min().unwrap_or(0)) {
        card.takes_no_shares = true;
    }
}

fn set_of(names: &[String]) -> HashSet<&str> {
    names.iter().map(String::as_str).collect()
}

impl<'a> Report<'a> {
    fn add(&mut self, node: NodeReport<'a>) {
        if node.takes_jobs {
            for card in node.cards.iter().filter(|card| !card.takes_no_shares) {
                match card.free_mib {
                    Some(mib) => self.note_free_memory(node.name, mib),
                    None => self.has_unknowns = true,
                }
            }
        }
        self.nodes.push(node);
    }

    /// Of the nodes that have the most, the first is kept.
    fn note_free_memory(&mut self, node: &'a str, mib: u64) {
        let so_far = self.largest_request_now.as_ref();
        if mib >= SMALLEST_SHARE_MIB && so_far.is_none_or(|largest| mib > largest.mib) {
            self.largest_request_now = Some(LargestRequest { mib, node });
        }
    }

    /// Every card, with its node.
    pub fn cards(&self) -> impl Iterator<Item = (&NodeReport<'a>, &CardUse)> {
        self.nodes
            .iter()
            .flat_map(|node| node.cards.iter().map(move |card| (node, card)))
    }

    /// Keeps only these users' jobs, and the cards that hold them. The figures still count every job.
    pub fn keep_jobs_of(&mut self, users: &HashSet<u32>) {
        for node in &mut self.nodes {
            for card in &mut node.cards {
                card.jobs.retain(|holder| users.contains(&holder.uid));
            }
            node.cards.retain(|card| !card.jobs.is_empty());
        }
        self.nodes.retain(|node| !node.cards.is_empty());
    }
}
