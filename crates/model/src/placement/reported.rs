//! The cluster as the controller reports it to a user, for one job. Commands decide on this.

use std::collections::BTreeSet;

use super::cluster::{Cluster, Node};
use super::node_gres::{CardSize, type_under_untyped_count};
use super::reach::{NodeFilter, NodeOptions};
use crate::gres::entries;
use crate::report::{gres_used, snapshot};
use crate::request::Size;
use crate::{GPU_MEM, Result, hostlist, quoted};

/// What a job can reach of the reported nodes.
pub struct Reach {
    /// With no partitions, any will do.
    options: NodeOptions,
    filter: NodeFilter,
    reserved: Option<BTreeSet<String>>,
}

impl Reach {
    /// `reserved` lists the nodes to which its reservation keeps the job, if it does.
    pub fn new(options: NodeOptions, size: Size, reserved: Option<&str>) -> Self {
        let reserved = reserved.and_then(|list| hostlist::expand(list).ok());
        Self {
            filter: NodeFilter::new(&options, (size.nodes, size.most_nodes)),
            reserved: reserved.map(BTreeSet::from_iter),
            options,
        }
    }

    pub fn has(&self, node: &snapshot::Node) -> bool {
        let has_partition = |name| node.partitions.split(',').any(|own| own == name);
        (self.options.partitions.as_ref()).is_none_or(|all| all.split(',').any(has_partition))
            && (self.reserved.as_ref()).is_none_or(|all| all.contains(&node.name))
            && self.filter.admits(&node.name, &node.features)
    }

    pub fn mark<'a>(&'a self, node: &'a snapshot::Node) -> impl Node + use<'a> {
        ReportedNode { node, reach: self }
    }

    pub fn required(&self) -> Option<&BTreeSet<String>> {
        self.filter.required()
    }

    pub fn describe(&self) -> String {
        self.options.describe(match &self.options.partitions {
            Some(names) => format!("in partition {}", quoted(names)),
            None => "in the cluster".to_owned(),
        })
    }
}

/// For nodes that are already at hand.
pub struct ReportedCluster<'a> {
    pub nodes: &'a [snapshot::Node],
    pub reach: &'a Reach,
}

impl Cluster for ReportedCluster<'_> {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        Ok(self.nodes.iter().map(|node| self.reach.mark(node)))
    }

    fn required_nodes(&self) -> Option<&BTreeSet<String>> {
        self.reach.required()
    }

    fn reach(&self) -> String {
        self.reach.describe()
    }
}

struct ReportedNode<'a> {
    node: &'a snapshot::Node,
    reach: &'a Reach,
}

impl<'a> Node for ReportedNode<'a> {
    fn name(&self) -> &str {
        &self.node.name
    }

    fn gres(&self) -> &str {
        &self.node.gres
    }

    fn is_in_reach(&self) -> bool {
        self.reach.has(self.node)
    }

    fn registered_cards(&self) -> Option<Vec<CardSize<'_>>> {
        let ours = entries(&self.node.gres_used).filter(|entry| entry.name == GPU_MEM);
        let cards = ours.map(gres_used::cards_in).collect::<Option<Vec<_>>>()?;
        let size = |card: gres_used::CardMemory<'a>| CardSize {
            gpu_type: card.gpu_type.or(type_under_untyped_count(&self.node.gres)),
            mib: card.pool,
            count: 1,
        };
        let sizes: Vec<_> = cards.into_iter().flatten().map(size).collect();
        sizes.iter().any(|card| card.mib > 0).then_some(sizes)
    }
}
