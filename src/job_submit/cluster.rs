//! The cluster as the controller has it under its locks, for one job. Every job's submission makes
//! one, so each part is looked up only when it is asked for.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use gpu_mem_model::placement::cluster::{Cluster, Node, NodeFault};
use gpu_mem_model::placement::hooks::Dependant;
use gpu_mem_model::placement::node_gres::{CardSize, type_under_untyped_count};
use gpu_mem_model::placement::reach::NodeFilter;
use gpu_mem_model::placement::rules::{PartitionRules, Rules};
use gpu_mem_model::policy::SiteLimit;
use gpu_mem_model::request::PerGpu;
use gpu_mem_model::{Result, quoted};

use crate::scheduler::rules;
use crate::slurm::compat;
use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::hooks::job_submit::Controller;
use crate::slurm::hooks::scheduler as hooks;
use crate::slurm::job_desc::Asked;
use crate::slurm::node_table::{self, GresState};
use crate::slurm::partitions::Partition;
use crate::slurm::reservations::Reservation;

pub struct LockedCluster<'a> {
    controller: Controller<'a>,
    job: &'a Asked,
    rules: Arc<Rules>,
    /// Its cards are the job's, even those that are kept whole.
    reservations: Vec<Reservation<'a>>,
    /// `None` for the default partition.
    partition_names: Option<&'a str>,
    /// Those that can run a share, if the job has any such. It is empty if any is unknown, for which
    /// Slurm has its own message. Every node is then in reach.
    partitions: Vec<Partition<'a>>,
    has_left_out_partitions: bool,
    filter: OnceCell<NodeFilter>,
}

impl<'a> LockedCluster<'a> {
    pub fn new(controller: Controller<'a>, job: &'a Asked) -> Self {
        let reservations = job.nodes.reservation.iter().flat_map(|all| all.split(','));
        let reservations: Vec<_> = reservations
            .filter_map(|name| Reservation::find(name, controller.partitions))
            .collect();
        let partition_names =
            (job.nodes.partitions.as_deref()).or_else(|| reservations.first()?.partition());
        let find = |name| controller.partitions.find(name);
        let listed: Option<Vec<_>> = match partition_names {
            Some(names) => names.split(',').map(Some).map(find).collect(),
            None => find(None).map(|default| vec![default]),
        };
        let mut partitions = listed.unwrap_or_default();
        let whole = partitions
            .iter()
            .filter(|own| own.gives_whole_nodes())
            .count();
        let has_left_out_partitions =
            (1..partitions.len()).contains(&whole) && job.wants_whole_nodes != Some(true);
        if has_left_out_partitions {
            partitions.retain(|own| !own.gives_whole_nodes());
        }
        Self {
            controller,
            job,
            rules: rules(),
            reservations,
            partition_names,
            partitions,
            has_left_out_partitions,
            filter: OnceCell::new(),
        }
    }

    fn filter(&self) -> &NodeFilter {
        let (options, size) = (&self.job.nodes, self.job.size);
        (self.filter).get_or_init(|| NodeFilter::new(options, (size.nodes, size.most_nodes)))
    }

    fn rules_of(&self, partition: &Partition) -> PartitionRules<'_> {
        self.rules.of_partition(partition.name())
    }
}

impl Cluster for LockedCluster<'_> {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        Ok(self.controller.nodes.nodes().map(|node| LockedNode {
            node,
            cluster: self,
            gpu_mem: OnceCell::new(),
        }))
    }

    fn check_setup(&self) -> Result {
        self.controller.conf.settings().check()?;
        compat::check_controller()?;
        hooks::check(Dependant::EveryShare)?;
        if self.rules.keeps_any_whole() {
            self.check_can_choose_cards()?;
        }
        Ok(())
    }

    fn check_can_choose_cards(&self) -> Result {
        hooks::check(Dependant::ChoiceOfCards)
    }

    fn reach(&self) -> String {
        let names = self.partitions_that_share_nodes();
        self.job
            .nodes
            .describe(match names.as_deref().or(self.partition_names) {
                _ if self.partitions.is_empty() => "in the cluster".to_owned(),
                Some(names) => format!("in partition {}", quoted(names)),
                None => "in the default partition".to_owned(),
            })
    }

    fn gives_only_whole_nodes(&self) -> bool {
        !self.partitions.is_empty() && self.partitions.iter().all(|own| own.gives_whole_nodes())
    }

    fn partitions_that_share_nodes(&self) -> Option<String> {
        let names = self.partitions.iter().filter_map(|own| own.name());
        (self.has_left_out_partitions).then(|| Vec::from_iter(names).join(","))
    }

    fn required_nodes(&self) -> Option<&BTreeSet<String>> {
        self.filter().required()
    }

    fn has_gres_type(&self, name: &str) -> bool {
        self.controller.conf.has_gres_type(name)
    }

    /// The first partition's, as for Slurm's own defaults.
    fn default_share_mib(&self) -> Option<u64> {
        let default = self
            .rules_of(self.partitions.first()?)
            .default_share_mib()?;
        Some(default.max(self.least_share_mib()))
    }

    /// The job may start in any of its partitions.
    fn least_share_mib(&self) -> u64 {
        let each = self
            .partitions
            .iter()
            .map(|own| self.rules_of(own).least_share_mib());
        each.max().unwrap_or(0)
    }

    fn gpu_defaults(&self) -> PerGpu {
        let first = self.partitions.first();
        first.map_or_else(PerGpu::default, |own| {
            own.gpu_defaults(self.controller.conf)
        })
    }

    fn limits(&self) -> Vec<SiteLimit> {
        let Some(accounts) = self.controller.lock_accounts() else {
            return Vec::new();
        };
        let mut limits = Vec::new();
        for partition in &self.partitions {
            let leaves_shares_alone = self.rules_of(partition).ignores_gpu_limits();
            let own = accounts.limits(&self.job.owner, *partition).into_iter();
            limits.extend(own.map(|limit| SiteLimit {
                leaves_shares_alone,
                ..limit
            }));
        }
        limits
    }
}

struct LockedNode<'a> {
    node: node_table::Node<'a>,
    cluster: &'a LockedCluster<'a>,
    /// Looked up only for a node that gets that far.
    gpu_mem: OnceCell<Option<GresState<'a>>>,
}

impl<'a> LockedNode<'a> {
    fn gpu_mem(&self) -> Option<GresState<'a>> {
        *self.gpu_mem.get_or_init(|| self.node.gpu_mem())
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition<'a>> {
        let all = self.cluster.partitions.iter();
        all.filter(|partition| partition.has_node(self.node.index))
    }
}

impl<'a> Node for LockedNode<'a> {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn gres(&self) -> &str {
        self.node.gres()
    }

    fn is_in_reach(&self) -> bool {
        let (cluster, node) = (self.cluster, self.node);
        let mut reservations = cluster.reservations.iter();
        (cluster.partitions.is_empty() || self.partitions().next().is_some())
            && (cluster.reservations.is_empty()
                || reservations.any(|own| own.allows_node(node.index)))
            && cluster.filter().admits(node.name(), node.features())
    }

    fn registered_cards(&self) -> Option<Vec<CardSize<'_>>> {
        let gpu_mem = self.gpu_mem().filter(|state| state.has_known_cards())?;
        let pools = gpu_mem.pools();
        let only_type = type_under_untyped_count(self.gres());
        let card = |(&mib, gpu_type): (&u64, Option<&'a str>)| CardSize {
            gpu_type: gpu_type.or(only_type),
            mib,
            count: 1,
        };
        Some(pools.iter().zip(gpu_mem.types()).map(card).collect())
    }

    /// The least over the job's partitions that have the node.
    fn kept_whole(&self) -> usize {
        let cluster = self.cluster;
        let kept = self
            .partitions()
            .map(|own| cluster.rules_of(own).kept_whole(self.name()));
        kept.min()
            .filter(|_| cluster.reservations.is_empty())
            .unwrap_or(0)
    }

    fn fault(&self) -> Option<NodeFault> {
        let gpu_mem = self.gpu_mem()?;
        if gpu_mem.is_bare_count() {
            return Some(NodeFault::BareCount);
        }
        // On older Slurm the scheduler waits for every node that has not registered, and wakes it.
        let has_none = gpu_mem.pools().is_empty() && SLURM_VERSION.knows_unregistered_nodes();
        (has_none && self.node.takes_jobs()).then_some(NodeFault::CardsNotReported)
    }
}
