//! Every decision of the product, as pure functions. Nothing here touches Slurm, a driver or a file.
#![forbid(unsafe_code)]

pub mod config;
pub mod error;
pub mod gpu_mem_conf;
pub mod gres;
pub mod hostlist;
pub mod node;
pub mod placement;
pub mod policy;
pub mod report;
pub mod request;
pub mod retry;
pub mod size;
pub mod syntax;

pub mod version;

pub use error::{Change, Error, Kind, Place, Result, quoted};

/// The name of our GRES.
pub const GPU_MEM: &str = "gpu_mem";
/// The name of the GRES whose devices ours divides.
pub const GPU: &str = "gpu";
/// The shared GRES that Slurm has itself.
pub const OTHER_SHARED_GRES: [&str; 2] = ["shard", "mps"];
/// Slurm's own limit on the devices of one GRES on a node.
pub const MOST_GPUS: u64 = 1024;
