//! Real Slurm daemons on loopback, with stand-in GPUs. Needs root, and no Docker or GPU.

pub mod churn;
mod cluster;
mod compose;
pub mod driver;
mod install;
mod job;
mod sandbox;
mod setup;
mod shell;
mod slurm_version;
mod workbench;

pub use cluster::Cluster;
pub use compose::Compose;
pub use job::Job;
pub use setup::Setup;
pub use shell::{Hosts, Ran, eventually};
pub use slurm_version::{skipped, slurm_is_at_least};
pub use workbench::{Client, Workbench};

/// The cluster's folder, as its own processes see it.
pub const ROOT: &str = "/run/cluster";
