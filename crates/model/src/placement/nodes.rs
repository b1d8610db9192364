//! Which nodes can hold a share. Slurm lets one that fits only a node's total wait for ever.

use std::collections::BTreeSet;

use super::cluster::{Cluster, Node};
use super::node_gres::{self, CardSize, Unknown};
use crate::{Error, Result, error, quoted};

/// What one node must offer.
#[derive(Debug, Clone, Copy)]
pub struct Wanted<'a> {
    pub gpu_type: Option<&'a str>,
    /// On each card.
    pub mib: u64,
    pub cards: u64,
}

/// The cards that have been looked at and will not do, to explain a refusal.
#[derive(Default)]
struct Rejected {
    /// Among the cards of the wanted type.
    largest_mib: Option<u64>,
    types: BTreeSet<Option<String>>,
    /// The most cards that would do on any one node.
    most_cards: u64,
    /// Whether some node would do, but for `KeepWhole`.
    is_kept_off: bool,
}

impl Rejected {
    /// Whether the node has enough cards that will do, after its first `kept_whole`. If not, they are noted.
    fn has_room_on(
        &mut self,
        wanted: Wanted,
        node: &impl Node,
        unknown: Unknown,
        kept_whole: usize,
    ) -> bool {
        let cards = node.registered_cards();
        let (mut fitting, mut open, mut left_to_keep) = (0u64, 0u64, kept_whole as u64);
        let cards = cards.unwrap_or_else(|| node_gres::card_sizes(node.gres(), unknown));
        for &CardSize {
            gpu_type,
            mib,
            count,
        } in &cards
        {
            let kept = left_to_keep.min(count);
            left_to_keep -= kept;
            if wanted.gpu_type.is_none() || wanted.gpu_type == gpu_type {
                self.largest_mib = self.largest_mib.max(Some(mib));
                if mib >= wanted.mib {
                    fitting = fitting.saturating_add(count);
                    open = open.saturating_add(count - kept);
                }
            }
        }
        if open >= wanted.cards {
            return true;
        }
        self.most_cards = self.most_cards.max(open);
        self.is_kept_off |= fitting >= wanted.cards;
        self.types
            .extend(cards.iter().map(|card| card.gpu_type.map(String::from)));
        false
    }

    fn explain(self, wanted: Wanted, reach: &str) -> Error {
        let of_type = match wanted.gpu_type {
            Some(gpu_type) => format!(" of type {}", quoted(gpu_type)),
            None => String::new(),
        };
        let Wanted { mib, cards, .. } = wanted;
        if self.is_kept_off {
            return error!(
                NeverFits,
                "a node {reach} could hold {cards} x {mib} MiB only on GPUs that the site keeps for whole-GPU jobs",
                "ask for less, or for whole GPUs with --gres=gpu:{cards}"
            );
        }
        if let most @ 1.. = self.most_cards {
            return error!(
                NeverFits,
                "no node {reach} has {cards} GPUs{of_type} that hold {mib} MiB each; the most is {most}",
                "ask for at most gpu:{most} on each node, and for more nodes with -N"
            );
        }
        if let Some(largest) = self.largest_mib {
            return error!(
                NeverFits,
                "{mib} MiB is more than any one GPU{of_type} {reach} holds; the largest has {largest} MiB",
                "ask for at most that, or for whole GPUs with --gres=gpu:N"
            );
        }
        if self.types.is_empty() {
            return error!(
                NeverFits,
                "no node {reach} offers gpu_mem", "`sinfo -o '%P %N %G'` shows which do"
            );
        }
        let types: Vec<_> = self.types.into_iter().flatten().collect();
        let fix = if types.is_empty() {
            "leave the type out".to_owned()
        } else {
            format!("the types are {}", types.join(", "))
        };
        error!(NeverFits, "no GPU{of_type} {reach} offers gpu_mem", "{fix}")
    }
}

/// Refuses a share that no sound node in reach can ever hold. Stops at the first that can.
pub fn check_fits(wanted: Wanted, cluster: &impl Cluster) -> Result {
    let (mut rejected, mut first_fault) = (Rejected::default(), None);
    for node in cluster.nodes()?.filter(Node::is_in_reach) {
        if let Some(fault) = node.fault() {
            first_fault
                .get_or_insert_with(|| format!("node {} {}", node.name(), fault.description()));
        } else if rejected.has_room_on(wanted, &node, Unknown::AssumeTotal, node.kept_whole()) {
            return Ok(());
        }
    }
    let mut error = rejected.explain(wanted, &cluster.reach());
    if let Some(fault) = first_fault {
        error.fix += &format!(". Not counted: {fault}");
    }
    Err(error)
}

pub struct WholeNodes {
    /// The number of GPUs that all the remaining nodes have. srun's step gets only what it asks for.
    pub gpus_on_each: u64,
    pub excluded: Vec<String>,
}

/// Excludes each node with GPUs on which too few cards are known to hold the share.
pub fn choose_whole_nodes(wanted: Wanted, cluster: &impl Cluster) -> Result<WholeNodes> {
    let (mut rejected, mut excluded, mut counts) = (Rejected::default(), Vec::new(), Vec::new());
    let has_gpus = |gres: &str| node_gres::gpu_count(gres, None) > 0;
    for node in cluster.nodes()?.filter(|node| has_gpus(node.gres())) {
        // A job can be moved to another partition, so the nodes out of its reach are sorted too.
        let mut elsewhere = Rejected::default();
        let noted = if node.is_in_reach() {
            &mut rejected
        } else {
            &mut elsewhere
        };
        if !noted.has_room_on(wanted, &node, Unknown::AssumeEqual, 0) {
            excluded.push(node.name().to_owned());
        } else if node.is_in_reach() {
            counts.push(node_gres::gpu_count(node.gres(), wanted.gpu_type));
        }
    }
    match counts.into_iter().min() {
        Some(gpus_on_each) => Ok(WholeNodes {
            gpus_on_each,
            excluded,
        }),
        None => Err(rejected.explain(wanted, &cluster.reach())),
    }
}

/// The nodes with GPUs of other types, if some node has this type under a count with no type.
pub fn excluded_in_place_of_type(
    gpu_type: &str,
    cluster: &impl Cluster,
) -> Result<Option<Vec<String>>> {
    let hides_type = |gres: &str| node_gres::type_under_untyped_count(gres) == Some(gpu_type);
    if !cluster.nodes()?.any(|node| hides_type(node.gres())) {
        return Ok(None);
    }
    let has_others = |gres: &str| {
        node_gres::offers_gpu_mem(gres)
            && node_gres::gpu_count(gres, Some(gpu_type)) < node_gres::gpu_count(gres, None)
    };
    let others = cluster.nodes()?.filter(|node| has_others(node.gres()));
    Ok(Some(others.map(|node| node.name().to_owned()).collect()))
}
