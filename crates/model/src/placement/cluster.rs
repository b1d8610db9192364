//! What a decision may ask about the cluster. The answers are fetched only when they are asked
//! for, as each costs a command a round trip, and the controller a scan under its locks.

use std::collections::BTreeSet;

use super::node_gres::CardSize;
use crate::Result;
use crate::policy::SiteLimit;
use crate::request::{PerGpu, Scope};

/// A job that exists, as the controller has stored it.
#[derive(Debug, Clone, Default)]
pub struct StoredJob {
    pub lists: Vec<(Scope, String)>,
    pub nodes: u64,
    pub tasks: u64,
    /// Such as `n[1-2]`.
    pub nodelist: String,
    pub is_running: bool,
    pub admin_comment: String,
}

/// The defaults are the answers of a command, which leaves those matters to the controller.
pub trait Cluster {
    /// At least the nodes that have GPUs.
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>>;

    fn job(&self, _id: u32) -> Option<StoredJob> {
        None
    }

    /// Refuses if slurm.conf makes any share unsafe.
    fn check_setup(&self) -> Result {
        Ok(())
    }

    /// Refuses if we cannot choose a job's cards in this controller.
    fn check_can_choose_cards(&self) -> Result {
        Ok(())
    }

    /// The nodes that the job can reach, in words that complete "no node ...".
    fn reach(&self) -> String {
        "in the cluster".to_owned()
    }

    /// Whether all of the job's partitions have `OverSubscribe=EXCLUSIVE`.
    fn gives_only_whole_nodes(&self) -> bool {
        false
    }

    /// The job's list of partitions without those that have it, if there are any.
    fn partitions_that_share_nodes(&self) -> Option<String> {
        None
    }

    /// The nodes that the job must have.
    fn required_nodes(&self) -> Option<&BTreeSet<String>> {
        None
    }

    /// Whether `GresTypes` has this name.
    fn has_gres_type(&self, _name: &str) -> bool {
        false
    }

    fn default_share_mib(&self) -> Option<u64> {
        None
    }

    fn least_share_mib(&self) -> u64 {
        0
    }

    /// `DefCpuPerGPU` and `DefMemPerGPU`.
    fn gpu_defaults(&self) -> PerGpu {
        PerGpu::default()
    }

    /// The enforced limits on GPUs or shares that apply to the job.
    fn limits(&self) -> Vec<SiteLimit> {
        Vec::new()
    }
}

pub trait Node {
    fn name(&self) -> &str;

    /// Its `Gres=` value.
    fn gres(&self) -> &str;

    /// Whether the job's partitions, constraint, lists of nodes and reservation allow it.
    fn is_in_reach(&self) -> bool {
        true
    }

    /// Each card as its slurmd has reported it, if that is known.
    fn registered_cards(&self) -> Option<Vec<CardSize<'_>>> {
        None
    }

    /// How many of its first cards are kept from this job, for whole-GPU jobs.
    fn kept_whole(&self) -> usize {
        0
    }

    fn fault(&self) -> Option<NodeFault> {
        None
    }
}

/// Why Slurm would run a node's shares on no GPU in particular.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeFault {
    /// It has registered `gpu_mem` as one count for the node, and not for each card.
    BareCount,
    CardsNotReported,
}

impl NodeFault {
    /// Follows the node's name in a sentence.
    pub fn description(self) -> &'static str {
        match self {
            // The controller cannot tell these causes apart.
            Self::BareCount => {
                "registered without gres_gpu_mem.so, which is either not installed there for this \
                 Slurm, or turned off by Flags=CountOnly in gres.conf; `sgpumem check` on that node says which"
            }
            Self::CardsNotReported => {
                "has not reported its cards since it was given gpu_mem; power it up, or restart its slurmd"
            }
        }
    }
}
