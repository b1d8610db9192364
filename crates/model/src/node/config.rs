//! One node's config, once slurm.conf and gres.conf are merged. slurmd gets it from Slurm, and
//! `sgpumem` from [`crate::config::gres_conf`], which merges the files as Slurm does.

use super::cards::Vendors;
use super::cores::Topology;
use crate::Place;
use crate::gpu_mem_conf::GpuMemConf;
use crate::version::SlurmVersion;

/// What is the same for every node.
#[derive(Debug, Clone)]
pub struct Site {
    pub slurm: SlurmVersion,
    pub conf: GpuMemConf,
    /// Whether cgroups keep each job from the cards of others.
    pub constrains_devices: bool,
}

#[derive(Debug, Clone, Default)]
pub struct NodeConfig {
    /// Its `Gres=` value.
    pub gres: String,
    pub topology: Topology,
    /// The controller knows only the number of a cloud node's cores when it reads its lines.
    pub sockets_are_unknown: bool,
    /// The controller then reads its lines too, with no driver to tell the cards' sizes.
    pub is_cloud: bool,
    /// One for each GPU that `Gres=` promises.
    pub gpus: Vec<Gpu>,
    pub counts: Vec<Count>,
    pub detection: Detection,
}

/// One GPU, as gres.conf describes it or as it is detected.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpu {
    pub gpu_type: Option<String>,
    /// None if gres.conf leaves them to detection.
    pub files: Vec<String>,
    /// `Cores=`, or the older `CPUs=`.
    pub cores: Option<String>,
    /// The machine's numbers of the CPUs near it, for `--gpu-bind=closest`.
    pub cpus: Option<Vec<usize>>,
    pub links: Option<String>,
    /// The UUID that detection has found.
    pub unique_id: Option<String>,
    pub flags: Flags,
    /// Its line has `Name=GPU` or the like, which Slurm counts and its own `gres/gpu` then skips.
    pub is_miscased: bool,
    /// Its line, where the files were read by us.
    pub place: Option<Place>,
}

/// gres.conf's `Flags`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub vendors: Vendors,
    /// gres.conf names no vendor, so detection may.
    pub vendors_are_default: bool,
    pub count_only: bool,
    pub env_uuid: bool,
    /// Slurm's bits for flags that mean nothing to us, to be handed back.
    pub others: u32,
}

/// One `gpu_mem` record. Slurm turns any excess of slurm.conf over gres.conf into one more.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Count {
    pub gpu_type: Option<String>,
    pub mib: u64,
    pub place: Option<Place>,
}

/// gres.conf's `AutoDetect`, as far as it is still to be done.
#[derive(Debug, Clone, Default)]
pub enum Detection {
    #[default]
    Off,
    /// `nvml`: from the driver's inventory.
    ByDriver,
    /// By a plugin of Slurm's, which has found these.
    Found(Vec<Gpu>),
    /// By a plugin of Slurm's, which only slurmd can run.
    Unknown,
}
