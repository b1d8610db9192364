//! The rules of `gpu_mem`: sizes, requests, pools, safe setups and a job's environment.
//! Nothing here touches Slurm, a driver or a file.
#![forbid(unsafe_code)]

pub mod config;
pub mod error;
pub mod gres;
pub mod hostlist;
pub mod node;
pub mod placement;
pub mod preload;
mod refusal;
pub mod report;
pub mod request;
pub mod size;

pub use error::{Error, Kind, Result, quoted};
pub use refusal::Refusal;

/// The name of our GRES.
pub const GPU_MEM: &str = "gpu_mem";
/// The name of the GRES whose devices ours divides.
pub const GPU: &str = "gpu";
/// Slurm's own limit on the devices of one GRES on a node.
pub const MOST_GPUS: u64 = 1024;
