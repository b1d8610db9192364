//! Real Slurm daemons on loopback, with device files in place of GPUs. Needs root, and no Docker or GPU.
//!
//! A scenario describes a cluster with a [`Setup`], starts it to get a [`Cluster`], and runs shell
//! scripts there through [`Hosts`]. [`Compose`] offers the same on the docker-compose cluster, and
//! [`Workbench`] runs GPU programs with no Slurm.

pub mod adoption;
mod cgroups;
pub mod churn;
mod cluster;
mod compose;
mod database;
pub mod driver;
mod install;
mod job;
pub mod preemption;
mod sandbox;
mod setup;
mod shell;
mod slurm_build;
mod slurm_version;
mod vendor;
mod workbench;

pub use cgroups::{has_cgroup_v2, lacks_cgroup_v2};
pub use cluster::Cluster;
pub use compose::Compose;
pub use job::Job;
pub use setup::Setup;
pub use shell::{Hosts, Ran, eventually};
pub use slurm_build::{slurm_has_plugin, slurm_lacks_hwloc, slurm_lacks_lua};
pub use slurm_version::{skipped, slurm_is_at_least};
pub use vendor::Vendor;
pub use workbench::{Client, Workbench};

/// The cluster's folder, as its own processes see it.
pub const ROOT: &str = "/run/cluster";
