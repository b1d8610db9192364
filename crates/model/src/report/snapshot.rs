//! What the controller tells a user about GPU nodes and jobs, as `sgpumem` receives it.

use serde::{Deserialize, Serialize};

use crate::placement::reach::NodeOptions;
use crate::request::{Scope, Size};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub nodes: Vec<Node>,
    /// The partitions with `OverSubscribe=EXCLUSIVE`.
    pub whole_node_partitions: Vec<String>,
    /// Those that ask for or hold GPUs or shares.
    pub jobs: Vec<Job>,
    /// Whether `PrivateData` may have hidden other users' jobs.
    pub jobs_are_private: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// Its `Gres=`, such as `gpu:2(S:0),gpu_mem:48K(S:0)`.
    pub gres: String,
    /// Its `GresUsed=`, such as `gpu:(null):1(IDX:1),gpu_mem:(null):600(600/1000,0/1000)`.
    pub gres_used: String,
    pub partitions: String,
    pub features: String,
    /// Such as `MIXED+DRAIN`.
    pub state: String,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    /// Running or suspended.
    Holding,
    Ended,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub id: u32,
    pub user: u32,
    pub account: String,
    pub name: String,
    pub phase: Phase,
    pub partitions: String,
    /// What it asks for per job, node, socket and task.
    pub request: Vec<(Scope, String)>,
    pub waiting: Option<Box<Waiting>>,
    /// Such as `n[1-2]`.
    pub nodes: String,
    /// For each of its nodes, what `scontrol -d show job` prints after `GRES=`.
    pub holdings: Vec<String>,
    pub admin_comment: String,
}

/// What a job that waits needs of its nodes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Waiting {
    pub size: Size,
    pub options: NodeOptions,
    /// The nodes to which its reservation keeps it, if it does.
    pub reserved_nodes: Option<String>,
}

impl Node {
    /// Whether the node is up, and has no flag that keeps ordinary jobs off it.
    pub fn takes_jobs(&self) -> bool {
        let mut words = self.state.split('+');
        let blocked = [
            "DRAIN",
            "FAIL",
            "INVALID_REG",
            "NOT_RESPONDING",
            "MAINTENANCE",
            "RESERVED",
        ];
        matches!(words.next(), Some("IDLE" | "MIXED" | "ALLOCATED"))
            && !words.any(|word| blocked.contains(&word))
    }
}
