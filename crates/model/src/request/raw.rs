//! A request as it arrives, and what is to change in it.

use serde::{Deserialize, Serialize};

use super::share::{Scope, Share};

/// The parts of a request that bear on GPUs.
#[derive(Debug, Clone, Copy)]
pub struct RawRequest<'a> {
    pub stage: Stage<'a>,
    /// The first is the list for each node, and the second for each task. An update has only those
    /// that change.
    pub lists: &'a [(Scope, String)],
    pub size: Size,
    /// The value of `--tres-bind`, which also holds any `--gpu-bind`.
    pub tres_bind: &'a str,
    /// Whether a command still holds a `--gpu-bind` or `--accel-bind` of its own.
    pub has_gpu_bind: bool,
    /// `--exclusive`, where it means whole nodes.
    pub wants_whole_nodes: bool,
    pub per_gpu: PerGpu,
    pub host: Host,
}

/// `--cpus-per-gpu` and the like. `None` for what is not given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PerGpu {
    pub cpus: Option<u64>,
    pub mem_mib: Option<u64>,
    pub tasks: Option<u64>,
    pub sets_frequency: bool,
}

/// What else a request says of CPUs and host memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Host {
    pub cpus_per_task: Option<u64>,
    pub has_cpus_per_node: bool,
    pub has_memory: bool,
}

/// What to ask for in place of [`PerGpu`]. `None` leaves an option as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HostAmounts {
    pub cpus_per_task: Option<u64>,
    /// A larger `--mincpus` of the request's own stands.
    pub cpus_per_node: Option<u64>,
    pub mem_per_node_mib: Option<u64>,
    pub mem_per_cpu_mib: Option<u64>,
    /// Only for a step.
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
}

/// `None` for what is not given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// The least of a range, or else the number that `--nodelist` names.
    pub nodes: Option<u64>,
    pub most_nodes: Option<u64>,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
}

impl Size {
    /// The number of nodes, where the options settle it.
    pub fn node_count(self) -> Option<u64> {
        let by_tasks = (self.tasks.zip(self.tasks_per_node))
            .map(|(tasks, per_node)| tasks.div_ceil(per_node.max(1)));
        // Slurm leaves no node without a task.
        let nodes = self.nodes.or(by_tasks)?.min(self.tasks.unwrap_or(u64::MAX));
        Some(nodes.max(1))
    }

    pub fn least_tasks(self) -> u64 {
        let on_nodes = self
            .nodes
            .unwrap_or(1)
            .saturating_mul(self.tasks_per_node.unwrap_or(1));
        self.tasks.unwrap_or(on_nodes)
    }
}

/// Where on its way a request is.
#[derive(Debug, Clone, Copy)]
pub enum Stage<'a> {
    /// In srun, sbatch or salloc, for a new job.
    Command { is_srun: bool },
    /// In srun, for a step of a job that exists.
    Step(EnclosingJob<'a>),
    /// In the controller, for a new job.
    Submission { is_batch: bool },
    /// In the controller, for `scontrol update`.
    Update(Update<'a>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Update<'a> {
    /// It resizes a job with a share, one of whose steps may still be on its way to the nodes.
    pub resizes_launching_share: bool,
    /// The share of a waiting job, unless the update replaces the list that has it.
    pub kept_share: Option<&'a Share>,
    /// The job's lists so far, if the update gives or takes a share.
    pub stored_lists: &'a [(Scope, String)],
    /// The job was submitted for whole GPUs, with any of [`PerGpu`].
    pub has_options_for_each_gpu: bool,
}

/// What srun's environment says of its job. It may be left over from another job, so it only
/// saves asking the controller where the answer would change nothing.
#[derive(Debug, Clone, Copy)]
pub struct EnclosingJob<'a> {
    pub id: u32,
    pub mib_on_node: Option<&'a str>,
    pub mib_per_gpu: Option<&'a str>,
    pub has_gpus: bool,
}

/// What to change. The default leaves the request as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    /// New values for the lists, in their order.
    pub lists: Vec<String>,
    /// Nodes to add to those that the job excludes.
    pub excluded_nodes: Vec<String>,
    /// The exact number of nodes, over which `--gpus` has been divided.
    pub node_count: Option<u64>,
    pub tres_bind: Option<String>,
    pub drops_gpu_bind: bool,
    /// What the guard is to hold a step to on each card, where Slurm gives it more.
    pub step_limit_mib: Option<u64>,
    /// With this, the options for each GPU are to go.
    pub host: Option<HostAmounts>,
    /// A shorter list of partitions.
    pub partitions: Option<String>,
    /// Text to put in front of the job's comment.
    pub comment_prefix: Option<String>,
}
