//! The cluster as the controller shows it to a user. The common requests ask it nothing.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use gpu_mem_model::placement::cluster::{Cluster, Node, StoredJob};
use gpu_mem_model::placement::reach::NodeOptions;
use gpu_mem_model::placement::reported::Reach;
use gpu_mem_model::report::snapshot;
use gpu_mem_model::request::Size;
use gpu_mem_model::{GPU_MEM, Result, refuse};
use gpu_mem_node::settings;

use crate::slurm::conf::Conf;
use crate::slurm::{self, rpc};

pub struct RemoteCluster<'a> {
    conf: Conf<'a>,
    options: NodeOptions,
    size: Size,
    /// For a step, whose reach is its job's nodes.
    job_id: Option<u32>,
    job: OnceCell<Option<StoredJob>>,
    /// `None` if the controller did not answer.
    nodes: OnceCell<Option<Vec<snapshot::Node>>>,
    reach: OnceCell<Reach>,
}

impl<'a> RemoteCluster<'a> {
    pub fn new(conf: Conf<'a>, options: NodeOptions, size: Size, job_id: Option<u32>) -> Self {
        Self {
            conf,
            options,
            size,
            job_id,
            job: OnceCell::new(),
            nodes: OnceCell::new(),
            reach: OnceCell::new(),
        }
    }

    fn own_reach(&self) -> &Reach {
        self.reach.get_or_init(|| {
            if let Some(job) = self.job_id.and_then(|id| self.job(id)) {
                return Reach::new(NodeOptions::default(), Size::default(), Some(&job.nodelist));
            }
            let mut options = self.options.clone();
            // Another plugin may choose the partition of a job that names none, and so may a reservation.
            let has_other_plugins = self.conf.settings().job_submit_plugins.contains(',');
            if options.partitions.is_none() && options.reservation.is_none() && !has_other_plugins {
                options.partitions = rpc::default_partition();
            }
            let reservation = options.reservation.as_deref();
            let reserved = reservation.and_then(|names| rpc::Reservations::load().nodes_of(names));
            Reach::new(options, self.size, reserved.as_deref())
        })
    }
}

impl Cluster for RemoteCluster<'_> {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        let Some(nodes) = self
            .nodes
            .get_or_init(|| Some(slurm::snapshot::without_jobs().ok()?.nodes))
        else {
            refuse!(
                Daemon,
                "cannot ask the controller which GPUs it has",
                "check `scontrol ping`"
            );
        };
        Ok(nodes.iter().map(|node| self.own_reach().mark(node)))
    }

    fn job(&self, id: u32) -> Option<StoredJob> {
        self.job.get_or_init(|| rpc::job(id)).clone()
    }

    fn reach(&self) -> String {
        self.own_reach().describe()
    }

    fn required_nodes(&self) -> Option<&BTreeSet<String>> {
        self.own_reach().required()
    }

    fn has_plugins_before_ours(&self) -> bool {
        let plugins = self.conf.settings().job_submit_plugins;
        plugins
            .split(',')
            .next()
            .is_some_and(|first| !first.ends_with(GPU_MEM))
    }

    fn has_gres_type(&self, name: &str) -> bool {
        self.conf.has_gres_type(name)
    }

    /// From this host's own gpu_mem.conf.
    fn default_share_mib(&self) -> Option<u64> {
        let rules = settings::read(&self.conf.path()).ok()?.rules;
        let partitions = match &self.options.partitions {
            None if !rules.partitions.is_empty() => rpc::default_partition(),
            named => named.clone(),
        };
        let first = partitions.as_deref().and_then(|all| all.split(',').next());
        rules.of_partition(first).default_share_mib()
    }
}
