//! Which cgroups a cluster has.

use std::env;

use crate::{ROOT, skipped, slurm_is_at_least};

pub fn has_cgroup_v2() -> bool {
    Cgroups::choose(true) == Cgroups::V2
}

/// If so, it says that the scenario is skipped.
pub fn lacks_cgroup_v2() -> bool {
    if !has_cgroup_v2() {
        skipped("this needs cgroup v2: run `make test-cgroup-v2`");
    }
    !has_cgroup_v2()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cgroups {
    None,
    V1,
    V2,
}

impl Cgroups {
    /// `CLUSTER_CGROUPS` gives every cluster cgroups of that version. Otherwise only one that needs
    /// them has any, of version 1, which can be mounted on any host.
    pub fn choose(are_needed: bool) -> Self {
        match env::var("CLUSTER_CGROUPS").unwrap_or_default().as_str() {
            "v2" => Self::V2,
            "v1" => Self::V1,
            "" if are_needed => Self::V1,
            "" => Self::None,
            other => panic!("CLUSTER_CGROUPS must be v1 or v2, not {other:?}"),
        }
    }

    /// As sandbox.sh takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::V1 => "v1",
            Self::V2 => "v2",
        }
    }

    pub fn mount_point(self) -> String {
        match self {
            Self::V2 => "/sys/fs/cgroup".to_owned(),
            _ => format!("{ROOT}/cgroup"),
        }
    }

    pub fn conf(self) -> String {
        match self {
            Self::V2 => "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n".to_owned(),
            Self::V1 => format!(
                "CgroupPlugin=cgroup/v1\nCgroupMountpoint={}\n",
                self.mount_point()
            ),
            Self::None if slurm_is_at_least("24.05") => "CgroupPlugin=disabled\n".to_owned(),
            Self::None => "CgroupPlugin=cgroup/v1\n".to_owned(),
        }
    }
}
