//! A request as it arrives, and what is to change in it.

use serde::{Deserialize, Serialize};

use crate::{Result, refuse};

/// Options that Slurm applies only to whole GPUs, and what to do about each.
pub const FOR_WHOLE_GPUS: [(&str, &str); 4] = [
    ("cpus-per-gpu", "use --cpus-per-task"),
    ("mem-per-gpu", "use --mem"),
    ("ntasks-per-gpu", "use --ntasks-per-node"),
    ("gpu-freq", "other jobs use the same card, so leave it out"),
];

/// What a count in a list is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Node,
    Task,
    Job,
    Socket,
}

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
    /// The first of [`FOR_WHOLE_GPUS`] that is given.
    pub whole_gpu_option: Option<(&'a str, &'a str)>,
}

impl RawRequest<'_> {
    /// For a request with a share.
    pub(super) fn refuse_whole_gpu_option(&self) -> Result {
        if let Some((option, advice)) = self.whole_gpu_option {
            refuse!(
                Request,
                "--{option} needs whole GPUs and cannot go with gpu_mem",
                "{advice}"
            );
        }
        Ok(())
    }
}

/// `None` for what is not given.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// The least of a range, or else the number that `--nodelist` names.
    pub nodes: Option<u64>,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
}

impl Size {
    /// The number of nodes, where the options settle it.
    pub(super) fn node_count(self) -> Option<u64> {
        let by_tasks = (self.tasks.zip(self.tasks_per_node))
            .map(|(tasks, per_node)| tasks.div_ceil(per_node.max(1)));
        // Slurm leaves no node without a task.
        let nodes = self.nodes.or(by_tasks)?.min(self.tasks.unwrap_or(u64::MAX));
        Some(nodes.max(1))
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
    Update {
        /// It resizes a job with a share, one of whose steps may still be on its way to the nodes.
        resizes_launching_share: bool,
        /// The list in which the job has a share so far.
        stored_scope: Option<Scope>,
    },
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
}
