//! gpu_mem.conf's settings for the scheduler: for the site, a partition or a node.

use std::collections::BTreeMap;

use super::choice::Placement;

/// `None` for what a line does not set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rule {
    pub placement: Option<Placement>,
    /// So many of a node's first cards take no share. Whole-GPU jobs take the first free card.
    pub keep_whole: Option<usize>,
    pub default_share_mib: Option<u64>,
    pub least_share_mib: Option<u64>,
    /// The site means its limits on `gres/gpu` to leave shares alone.
    pub ignores_gpu_limits: Option<bool>,
}

impl Rule {
    pub fn or(self, other: Self) -> Self {
        Self {
            placement: self.placement.or(other.placement),
            keep_whole: self.keep_whole.or(other.keep_whole),
            default_share_mib: self.default_share_mib.or(other.default_share_mib),
            least_share_mib: self.least_share_mib.or(other.least_share_mib),
            ignores_gpu_limits: self.ignores_gpu_limits.or(other.ignores_gpu_limits),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rules {
    pub site: Rule,
    pub partitions: BTreeMap<String, Rule>,
    pub keep_whole_by_node: BTreeMap<String, usize>,
}

/// The rules for the jobs of one partition.
#[derive(Debug, Clone, Copy)]
pub struct PartitionRules<'a> {
    rule: Rule,
    keep_whole_by_node: &'a BTreeMap<String, usize>,
}

impl Rules {
    /// With no name, the site's.
    pub fn of_partition(&self, name: Option<&str>) -> PartitionRules<'_> {
        let own = name.and_then(|name| self.partitions.get(name));
        PartitionRules {
            rule: own.map_or(self.site, |own| own.or(self.site)),
            keep_whole_by_node: &self.keep_whole_by_node,
        }
    }

    pub fn keeps_any_whole(&self) -> bool {
        let rules = self.partitions.values().chain([&self.site]);
        let counts = rules.filter_map(|rule| rule.keep_whole);
        let mut counts = counts.chain(self.keep_whole_by_node.values().copied());
        counts.any(|count| count > 0)
    }
}

impl PartitionRules<'_> {
    pub fn placement(self) -> Option<Placement> {
        self.rule.placement
    }

    /// Never below the least, which may come from another line.
    pub fn default_share_mib(self) -> Option<u64> {
        let default = self.rule.default_share_mib.filter(|&mib| mib > 0)?;
        Some(default.max(self.least_share_mib()))
    }

    pub fn least_share_mib(self) -> u64 {
        self.rule.least_share_mib.unwrap_or(0)
    }

    pub fn ignores_gpu_limits(self) -> bool {
        self.rule.ignores_gpu_limits == Some(true)
    }

    /// A node's own line comes before its partition's.
    pub fn kept_whole(self, node: &str) -> usize {
        let own = self.keep_whole_by_node.get(node).copied();
        own.or(self.rule.keep_whole).unwrap_or(0)
    }
}
