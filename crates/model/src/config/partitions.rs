//! The partitions of slurm.conf, and what their nodes offer.

use std::collections::{BTreeSet, HashMap};

use super::file::{ConfigFile, Line};
use super::nodes::{NodeIndex, NodeLine};
use crate::hostlist;
use crate::syntax::items;

/// The keys of a partition's line that bear on us.
const KEYS: [&str; 5] = [
    "Nodes",
    "DefaultTime",
    "MaxTime",
    "QOS",
    "TRESBillingWeights",
];

/// A `PartitionName` line, with what it takes from `PartitionName=DEFAULT`.
pub struct Partition<'a> {
    pub line: &'a Line,
    /// The different `Gres=` values of its nodes.
    pub gres_values: BTreeSet<&'a str>,
    /// For each of [`KEYS`].
    values: [Option<&'a str>; KEYS.len()],
}

impl<'a> Partition<'a> {
    pub fn all(slurm_conf: &'a ConfigFile, index: &NodeIndex<'a>) -> Vec<Self> {
        let with_key = |key| (slurm_conf.lines.iter()).filter(move |line| line.starts_with(key));
        let mut offers = Offers::of_nodes(index);
        for line in with_key("NodeSet") {
            offers.add_set(line, index);
        }
        let (mut partitions, mut defaults) = (Vec::new(), [None; KEYS.len()]);
        for line in with_key("PartitionName") {
            let values = std::array::from_fn(|at| line.get(KEYS[at]).or(defaults[at]));
            let mut partition = Self {
                line,
                gres_values: BTreeSet::new(),
                values,
            };
            if partition.name().eq_ignore_ascii_case("DEFAULT") {
                defaults = values;
                continue;
            }
            partition.gres_values = offers.of_list(partition.get("Nodes").unwrap_or_default());
            partitions.push(partition);
        }
        partitions
    }

    pub fn name(&self) -> &'a str {
        &self.line.pairs[0].1
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.values[KEYS.iter().position(|known| *known == key)?]
    }
}

/// The `Gres=` values behind each name that `Nodes=` can have.
struct Offers<'a, 'index> {
    all: BTreeSet<&'a str>,
    by_node: HashMap<&'index str, &'a str>,
    by_set: HashMap<&'a str, BTreeSet<&'a str>>,
}

impl<'a, 'index> Offers<'a, 'index> {
    fn of_nodes(index: &'index NodeIndex<'a>) -> Self {
        let nodes = index.nodes.iter();
        let by_node = nodes.map(|node| (node.name.as_str(), index.line_of(node).gres()));
        Self {
            all: index.lines.iter().map(NodeLine::gres).collect(),
            by_node: by_node.collect(),
            by_set: HashMap::new(),
        }
    }

    fn add_set(&mut self, line: &'a Line, index: &NodeIndex<'a>) {
        let mut values = self.of_list(line.get("Nodes").unwrap_or_default());
        if let Some(feature) = line.get("Feature") {
            let has_it = |node: &&NodeLine| items(node.features()).any(|own| own == feature);
            values.extend(index.lines.iter().filter(has_it).map(NodeLine::gres));
        }
        self.by_set.insert(&line.pairs[0].1, values);
    }

    fn of_list(&self, list: &str) -> BTreeSet<&'a str> {
        if list.eq_ignore_ascii_case("ALL") {
            return self.all.clone();
        }
        let mut values = BTreeSet::new();
        for name in hostlist::expand(list).unwrap_or_default() {
            values.extend(self.by_node.get(name.as_str()));
            values.extend(self.by_set.get(name.as_str()).into_iter().flatten());
        }
        values
    }
}
