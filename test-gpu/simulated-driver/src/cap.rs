//! The kernel's caps, as NVIDIA's memacct.c and Linux's dmem.c apply them.
//!
//! The cgroups are real, and so is the `misc` controller, which also stands in for `dmem`. Each limit
//! that is set is a line of `KEY VALUE` at the end of the file `limits.INODE` of its cgroup.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::machine::MACHINE;
use crate::usage::{self, Held};

/// Spelt so that the simulated `dmem` lets it through.
pub const REAL_CGROUPS: &str = "/sys/fs/./cgroup";

/// A cgroup, by its inode.
#[derive(Clone, Copy)]
pub struct Group(u64);

pub fn has_controller(cgroup: &Path) -> bool {
    let controllers = fs::read_to_string(cgroup.join("cgroup.controllers"));
    controllers.is_ok_and(|all| all.split_whitespace().any(|name| name == "misc"))
}

impl Group {
    pub fn at(cgroup: &Path) -> Option<Self> {
        Some(Self(fs::metadata(cgroup).ok()?.ino()))
    }

    pub fn limits_file(self) -> String {
        format!("limits.{}", self.0)
    }

    /// `None` if none was ever set.
    pub fn limit(self, key: &str) -> Option<u64> {
        let lines = fs::read_to_string(usage::folder().join(self.limits_file())).ok()?;
        let mut newest_first = lines.lines().rev();
        let value = newest_first.find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
        Some(value.parse().unwrap_or(u64::MAX))
    }

    fn counter(self, key: &str) -> String {
        format!("{}@{}", key.replace('/', "_"), self.0)
    }

    pub fn charged(self, key: &str) -> u64 {
        usage::bytes_under(&self.counter(key))
    }

    /// The nearest with a limit, from the deepest of this process's cgroups that has the controller.
    fn of_caller(key: &str) -> Option<Self> {
        let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let own = PathBuf::from(REAL_CGROUPS).join(own);
        let seen = own.ancestors().skip_while(|cgroup| !has_controller(cgroup));
        seen.filter_map(Self::at)
            .find(|group| group.limit(key).is_some())
    }
}

/// What one process has charged to its cgroup on one card.
pub struct Charge(Option<(Group, String, Held)>);

impl Charge {
    pub fn under(key: String) -> Self {
        let group = Group::of_caller(&key).filter(|_| !MACHINE.ignores_limits);
        Self(group.map(|group| (group, key.clone(), Held::figure(&group.counter(&key)))))
    }

    /// A card that no client has open is shut down, and loses its limits.
    pub fn under_nvidia(uuid: String) -> Self {
        match MACHINE.release().0 >= 615 && usage::has_nvml_client() {
            true => Self::under(uuid),
            false => Self(None),
        }
    }

    pub fn allows(&self, growth: u64) -> bool {
        self.0.as_ref().is_none_or(|(group, key, _)| {
            group.charged(key) + growth <= group.limit(key).unwrap_or(u64::MAX)
        })
    }

    pub fn set(&self, bytes: u64) {
        if let Some((.., figure)) = &self.0 {
            figure.set(bytes);
        }
    }
}
