//! Which nodes can hold a share. Slurm lets one that fits only a node's total wait for ever.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::RangeInclusive;

use super::cluster::{Cluster, Node};
use super::node_gres::{self, CardSize, Unknown};
use crate::request::{Cards, Share, Size};
use crate::{Error, Result, error, quoted, refuse};

/// Cards of one model differ by a little, with their drivers and with how counts are rounded.
const SAME_POOL_PERCENT: u64 = 98;

fn cards_of(node: &impl Node, unknown: Unknown) -> Vec<CardSize<'_>> {
    let registered = node.registered_cards();
    registered.unwrap_or_else(|| node_gres::card_sizes(node.gres(), unknown))
}

fn is_of_type(card: &CardSize, wanted: Option<&str>) -> bool {
    wanted.is_none() || wanted == card.gpu_type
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
    /// For how many of the job's tasks the node has room, after its first `kept_whole` cards. With
    /// room for none, its cards are noted.
    fn tasks_on(
        &mut self,
        share: &Share,
        node: &impl Node,
        unknown: Unknown,
        kept_whole: usize,
    ) -> u64 {
        let cards = cards_of(node, unknown);
        let (mut fitting, mut open, mut largest_open) = (0u64, 0u64, 0);
        let mut left_to_keep = kept_whole as u64;
        for card in &cards {
            let kept = left_to_keep.min(card.count);
            left_to_keep -= kept;
            if is_of_type(card, share.gpu_type.as_deref()) {
                self.largest_mib = self.largest_mib.max(Some(card.mib));
                if card.mib >= share.mib {
                    fitting = fitting.saturating_add(card.count);
                    open = open.saturating_add(card.count - kept);
                }
                if card.count > kept {
                    largest_open = largest_open.max(card.mib);
                }
            }
        }
        if open >= share.cards.least() {
            return match share.cards {
                Cards::PerNode(_) => u64::MAX,
                Cards::PerTask(count) => open / count,
                Cards::OneForAllTasks => largest_open / share.mib,
            };
        }
        self.most_cards = self.most_cards.max(open);
        self.is_kept_off |= fitting >= share.cards.least();
        self.types
            .extend(cards.iter().map(|card| card.gpu_type.map(String::from)));
        0
    }

    fn explain(self, share: &Share, reach: &str) -> Error {
        let of_type = match &share.gpu_type {
            Some(gpu_type) => format!(" of type {}", quoted(gpu_type)),
            None => String::new(),
        };
        let (mib, cards) = (share.mib, share.cards.least());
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

/// The nodes seen so far that hold the share, against what the job needs of them.
struct Tally {
    least_nodes: u64,
    most_nodes: u64,
    least_tasks: u64,
    nodes: u64,
    /// The tasks that each of the best `most_nodes` has room for, and their sum.
    best: BinaryHeap<Reverse<u64>>,
    tasks: u64,
}

impl Tally {
    fn new(share: &Share, size: Size) -> Self {
        let least_nodes = size.node_count().unwrap_or(1);
        // Slurm adds nodes by itself only to find room for a number of tasks.
        let most_nodes = size.most_nodes.or(size.tasks).unwrap_or(least_nodes);
        Self {
            least_nodes,
            most_nodes: most_nodes.max(least_nodes),
            least_tasks: match share.cards {
                Cards::PerNode(_) => 0,
                _ => size.least_tasks(),
            },
            nodes: 0,
            best: BinaryHeap::new(),
            tasks: 0,
        }
    }

    fn add(&mut self, tasks: u64) {
        let tasks = tasks.min(self.least_tasks);
        self.nodes += 1;
        self.tasks = self.tasks.saturating_add(tasks);
        self.best.push(Reverse(tasks));
        if self.nodes > self.most_nodes {
            self.tasks -= self.best.pop().map_or(0, |Reverse(least)| least);
        }
    }

    fn is_enough(&self) -> bool {
        self.nodes >= self.least_nodes && self.tasks >= self.least_tasks
    }

    fn explain(&self, reach: &str) -> Error {
        let Self {
            least_nodes,
            least_tasks,
            nodes,
            tasks,
            ..
        } = self;
        if nodes < least_nodes {
            return error!(
                NeverFits,
                "the job needs {least_nodes} nodes, and only {nodes} {reach} can hold its share",
                "ask for fewer nodes, or for a smaller share"
            );
        }
        let used = self.best.len();
        error!(
            NeverFits,
            "the job has {least_tasks} tasks, and the GPUs of its {used} best node(s) {reach} hold the shares of only {tasks}",
            "ask for fewer tasks, more nodes or a smaller share"
        )
    }
}

/// Refuses a share that the sound nodes in reach can never hold. Stops as soon as they can.
pub fn check_fits(share: &Share, size: Size, cluster: &impl Cluster) -> Result {
    let tasks_on = |rejected: &mut Rejected, node: &_| {
        rejected.tasks_on(share, node, Unknown::AssumeTotal, Node::kept_whole(node))
    };
    if let Some(required) = cluster.required_nodes() {
        let nodes = cluster
            .nodes()?
            .filter(|node| required.contains(node.name()));
        for node in nodes.filter(|node| node.fault().is_none()) {
            let mut rejected = Rejected::default();
            if tasks_on(&mut rejected, &node) == 0 {
                return Err(rejected.explain(
                    share,
                    &format!("at {}, which --nodelist names,", node.name()),
                ));
            }
        }
    }
    let (mut rejected, mut tally, mut first_fault) =
        (Rejected::default(), Tally::new(share, size), None);
    for node in cluster.nodes()?.filter(Node::is_in_reach) {
        if let Some(fault) = node.fault() {
            first_fault
                .get_or_insert_with(|| format!("node {} {}", node.name(), fault.description()));
        } else if let tasks @ 1.. = tasks_on(&mut rejected, &node) {
            tally.add(tasks.min(size.tasks_per_node.unwrap_or(u64::MAX)));
            if tally.is_enough() {
                return Ok(());
            }
        }
    }
    let mut error = match tally.nodes {
        0 => rejected.explain(share, &cluster.reach()),
        _ => tally.explain(&cluster.reach()),
    };
    if let Some(fault) = first_fault {
        error.fix += &format!(". Not counted: {fault}");
    }
    Err(error)
}

pub fn name_if_faulty(node: impl Node) -> Option<String> {
    node.fault().map(|_| node.name().to_owned())
}

/// Each size of card in the job's reach, with its type. A job that names nodes is sized for those.
fn pools_in_reach(
    gpu_type: Option<&str>,
    cluster: &impl Cluster,
) -> Result<BTreeMap<u64, BTreeSet<String>>> {
    let mut pools = BTreeMap::<_, BTreeSet<_>>::new();
    // Most nodes have the `Gres=` of the one before, and then its cards.
    let mut previous = String::new();
    for node in cluster.nodes()? {
        let is_named = || {
            cluster
                .required_nodes()
                .is_none_or(|all| all.contains(node.name()))
        };
        if node.gres() == previous || !node.is_in_reach() || !is_named() {
            continue;
        }
        node.gres().clone_into(&mut previous);
        for card in cards_of(&node, Unknown::AssumeEqual) {
            if is_of_type(&card, gpu_type) {
                pools
                    .entry(card.mib)
                    .or_default()
                    .extend(card.gpu_type.map(String::from));
            }
        }
    }
    Ok(pools)
}

/// The pool that all cards of this type in the job's reach have.
pub fn common_pool(gpu_type: Option<&str>, cluster: &impl Cluster) -> Result<u64> {
    let pools = pools_in_reach(gpu_type, cluster)?;
    let Some((&least, &most)) = pools.keys().next().zip(pools.keys().next_back()) else {
        let share = Share {
            gpu_type: gpu_type.map(String::from),
            ..Share::on_one_card(1)
        };
        check_fits(&share, Size::default(), cluster)?;
        return Err(Rejected::default().explain(&share, &cluster.reach()));
    };
    if least * 100 >= most * SAME_POOL_PERCENT {
        return Ok(least);
    }
    let describe =
        |(mib, types): (&u64, &BTreeSet<String>)| match Vec::from_iter(types.iter().cloned()) {
            none if none.is_empty() => format!("{mib} MiB with no type"),
            types => format!("{mib} MiB on {}", types.join(" and ")),
        };
    let sizes: Vec<_> = pools.iter().take(12).map(describe).collect();
    let (sizes, reach) = (sizes.join(", "), cluster.reach());
    let choice = match pools
        .values()
        .flatten()
        .next()
        .filter(|_| gpu_type.is_none())
    {
        Some(gpu_type) => format!("name a type, as in gpu_mem:{gpu_type}:25%"),
        None => "name a partition or a constraint".to_owned(),
    };
    refuse!(
        Request,
        "a percentage needs GPUs of one size, and those {reach} differ: {sizes}",
        "{choice}, or give a size such as 8G"
    )
}

pub fn smallest_pool_for(share: &Share, cluster: &impl Cluster) -> Result<Option<u64>> {
    let pools = pools_in_reach(share.gpu_type.as_deref(), cluster)?;
    Ok(pools.into_keys().find(|&pool| pool >= share.mib))
}

pub struct WholeNodes {
    /// The numbers of GPUs that the remaining nodes in reach have.
    pub gpus_on_each: RangeInclusive<u64>,
    pub excluded: Vec<String>,
}

/// Excludes each node with GPUs on which too few cards are known to hold the share.
pub fn choose_whole_nodes(share: &Share, cluster: &impl Cluster) -> Result<WholeNodes> {
    let (mut rejected, mut excluded, mut counts) =
        (Rejected::default(), Vec::new(), BTreeSet::new());
    let has_gpus = |gres: &str| node_gres::gpu_count(gres, None) > 0;
    for node in cluster.nodes()?.filter(|node| has_gpus(node.gres())) {
        // A job can be moved to another partition, so the nodes out of its reach are sorted too.
        let mut elsewhere = Rejected::default();
        let noted = if node.is_in_reach() {
            &mut rejected
        } else {
            &mut elsewhere
        };
        if noted.tasks_on(share, &node, Unknown::AssumeEqual, 0) == 0 {
            excluded.push(node.name().to_owned());
        } else if node.is_in_reach() {
            counts.insert(node_gres::gpu_count(node.gres(), share.gpu_type.as_deref()));
        }
    }
    match counts.first().zip(counts.last()) {
        Some((&least, &most)) => Ok(WholeNodes {
            gpus_on_each: least..=most,
            excluded,
        }),
        None => Err(rejected.explain(share, &cluster.reach())),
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
