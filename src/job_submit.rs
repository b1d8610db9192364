//! `job_submit_gpu_mem.so`: decides on each request in the controller. As it is loaded, the Slurm
//! layer also declares `gpu_mem` shared, and installs `scheduler.rs`.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpu_mem_model::placement::cluster::{Cluster, Node, NodeFault};
use gpu_mem_model::placement::hooks::Dependant;
use gpu_mem_model::placement::node_gres::{CardSize, type_under_untyped_count};
use gpu_mem_model::placement::rules::Rules;
use gpu_mem_model::request::{RawRequest, Stage, decide};
use gpu_mem_model::{Result, quoted};

use crate::scheduler::rules;
use crate::slurm::compat;
use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::hooks::job_submit::{Controller, JobSubmitPlugin};
use crate::slurm::hooks::scheduler as hooks;
use crate::slurm::job_desc::JobDesc;
use crate::slurm::job_record::Job;
use crate::slurm::node_table::{self, GresState};
use crate::slurm::partitions::Partition;

pub struct JobSubmit;

impl JobSubmitPlugin for JobSubmit {
    fn submit(job: &mut JobDesc, controller: Controller) -> Result {
        let names = job.partitions.clone();
        let find = |name| controller.partitions.find(name);
        let cluster = LockedCluster {
            controller,
            rules: rules(),
            has_reservation: job.has_reservation,
            partition_names: names.as_deref(),
            partitions: match &names {
                Some(names) => names.split(',').map(Some).map(find).collect(),
                None => find(None).map(|default| vec![default]),
            },
        };
        decide_and_apply(
            job,
            Stage::Submission {
                is_batch: job.is_batch,
            },
            &cluster,
        )
    }

    fn update(update: &mut JobDesc, job: Job, controller: Controller) -> Result {
        let share = job.share();
        let stage = Stage::Update {
            resizes_launching_share: share.is_some()
                && update.sets_node_count
                && job.has_launching_step(controller.conf),
            stored_scope: share.map(|share| share.cards.scope()),
        };
        let cluster = LockedCluster {
            controller,
            rules: rules(),
            // It may have one, which an update does not tell.
            has_reservation: true,
            partition_names: None,
            partitions: None,
        };
        decide_and_apply(update, stage, &cluster)
    }
}

fn decide_and_apply(job: &mut JobDesc, stage: Stage, cluster: &LockedCluster) -> Result {
    let request = RawRequest {
        stage,
        lists: &job.lists(),
        size: job.size,
        tres_bind: &job.tres_bind,
        wants_whole_nodes: job.wants_whole_nodes,
        // Only a command holds these as options of their own.
        has_gpu_bind: false,
        whole_gpu_option: None,
    };
    let decision = decide(&request, cluster, SLURM_VERSION)?;
    job.set_lists(&decision.lists);
    job.exclude(&decision.excluded_nodes);
    if let Some(count) = decision.node_count {
        job.set_node_count(count);
    }
    Ok(())
}

struct LockedCluster<'a> {
    controller: Controller<'a>,
    rules: Arc<Rules>,
    /// Its cards are the job's, even those that are kept whole.
    has_reservation: bool,
    /// `None` for the default partition.
    partition_names: Option<&'a str>,
    /// `None` if any is unknown, for which Slurm has its own message. Every node is then in reach.
    partitions: Option<Vec<Partition<'a>>>,
}

impl Cluster for LockedCluster<'_> {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        Ok(self.controller.nodes.nodes().map(|node| {
            let has_it = |partition: &Partition| partition.has_node(node.index);
            LockedNode {
                node,
                is_in_reach: self
                    .partitions
                    .as_ref()
                    .is_none_or(|all| all.iter().any(has_it)),
                cluster: self,
                gpu_mem: OnceCell::new(),
            }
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
        match (&self.partitions, self.partition_names) {
            (None, _) => "in the cluster".to_owned(),
            (Some(_), Some(names)) => format!("in partition {}", quoted(names)),
            (Some(_), None) => "in the default partition".to_owned(),
        }
    }

    fn gives_only_whole_nodes(&self) -> bool {
        let partitions = self.partitions.as_ref();
        partitions.is_some_and(|all| all.iter().all(|partition| partition.gives_whole_nodes()))
    }

    /// Cached for a second: this scans every node, and runs for each submission.
    fn faulty_nodes(&self) -> Vec<String> {
        static CACHE: Mutex<Option<(Instant, Vec<String>)>> = Mutex::new(None);
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        cache.take_if(|(made, _)| made.elapsed() > Duration::from_secs(1));
        let (_, names) = cache.get_or_insert_with(|| {
            let nodes = self.controller.nodes.gpu_mem_nodes();
            let faulty = nodes.filter(|&(node, gpu_mem)| fault_of(node, gpu_mem).is_some());
            (
                Instant::now(),
                faulty.map(|(node, _)| node.name().to_owned()).collect(),
            )
        });
        names.clone()
    }
}

struct LockedNode<'a> {
    node: node_table::Node<'a>,
    is_in_reach: bool,
    cluster: &'a LockedCluster<'a>,
    /// Looked up only for a node that gets that far.
    gpu_mem: OnceCell<Option<GresState<'a>>>,
}

impl<'a> LockedNode<'a> {
    fn gpu_mem(&self) -> Option<GresState<'a>> {
        *self.gpu_mem.get_or_init(|| self.node.gpu_mem())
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
        self.is_in_reach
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
        let LockedCluster {
            rules, partitions, ..
        } = self.cluster;
        let own = partitions
            .iter()
            .flatten()
            .filter(|partition| partition.has_node(self.node.index));
        let kept =
            own.map(|partition| rules.of_partition(partition.name()).kept_whole(self.name()));
        kept.min()
            .filter(|_| !self.cluster.has_reservation)
            .unwrap_or(0)
    }

    fn fault(&self) -> Option<NodeFault> {
        fault_of(self.node, self.gpu_mem()?)
    }
}

fn fault_of(node: node_table::Node, gpu_mem: GresState) -> Option<NodeFault> {
    if gpu_mem.is_bare_count() {
        return Some(NodeFault::BareCount);
    }
    // On older Slurm the scheduler waits for every node that has not registered, and wakes it.
    let has_none = gpu_mem.pools().is_empty() && SLURM_VERSION.knows_unregistered_nodes();
    (has_none && node.takes_jobs()).then_some(NodeFault::CardsNotReported)
}
