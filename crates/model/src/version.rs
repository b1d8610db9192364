//! How Slurm's releases differ in behaviour. Their layouts differ too; those are in slurm-headers/.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlurmVersion(pub u8, pub u8, pub u8);

impl SlurmVersion {
    /// From `SLURM_VERSION_NUMBER`, which is also what a plugin exports as `plugin_version`.
    pub const fn from_number(number: u32) -> Self {
        let [_, major, minor, micro] = number.to_be_bytes();
        Self(major, minor, micro)
    }

    fn is_at_least(self, major: u8, minor: u8) -> bool {
        self >= Self(major, minor, 0)
    }

    pub fn default_select_type(self) -> &'static str {
        if self.is_at_least(23, 11) {
            "select/cons_tres"
        } else {
            "select/linear"
        }
    }

    /// What precedes a GRES in a TRES list.
    pub fn gres_prefix(self) -> &'static str {
        if self.is_at_least(23, 11) {
            "gres/"
        } else {
            "gres:"
        }
    }

    /// Before, the controller frees only the part of a shared GRES that was asked for each node.
    pub fn counts_shares_per_task(self) -> bool {
        self.is_at_least(23, 11)
    }

    /// Before, a task with any binding skips the hook of every GRES but `gpu` and `nic`.
    pub fn binds_any_gres(self) -> bool {
        self.is_at_least(23, 11)
    }

    /// Before, Slurm keeps one amount for a job's shared GRES, and not one for each card.
    pub fn counts_each_card(self) -> bool {
        self.is_at_least(23, 11)
    }

    /// Whether a new controller goes by a node's cards before it has registered. 22.05 has not saved them
    /// (SchedMD bug 14557), and 23.11 to 24.11.0 go by the node's count. 23.02 is treated as they are.
    pub fn knows_unregistered_nodes(self) -> bool {
        self >= Self(24, 11, 1)
    }

    /// Before, the GRES of an update are added to those that the job has.
    pub fn update_replaces_gres(self) -> bool {
        self >= Self(23, 2, 6)
    }

    pub fn has_stepmgr(self) -> bool {
        self.is_at_least(24, 5)
    }

    /// Whether the copies of nodes that backfill and preemption work on lose the tie between `gpu`
    /// and `gpu_mem` (SchedMD bug 22235).
    pub fn unties_copied_nodes(self) -> bool {
        !self.is_at_least(25, 5)
    }

    /// Whether a GPU's cores must be whole sockets. Before, Slurm obeys any range within the
    /// node's cores, and ignores one that goes past them.
    pub fn needs_whole_sockets(self) -> bool {
        self.is_at_least(24, 11)
    }

    /// Whether those sockets must be a single one, or all.
    pub fn needs_one_socket_or_all(self) -> bool {
        self.is_at_least(25, 11)
    }

    /// Whether all of a GRES's `Flags` must agree from line to line, and not only the vendors'.
    pub fn compares_all_flags(self) -> bool {
        self.is_at_least(23, 2)
    }

    /// Whether `Flags` that name no vendor, such as `explicit`, turn every vendor's variables off.
    pub fn any_flag_drops_vendors(self) -> bool {
        self.is_at_least(23, 2) && !self.is_at_least(26, 5)
    }

    /// Whether Slurm's NVML plugin gives a MIG slice `Links`, by which it then sorts the node's GPUs.
    pub fn gives_slices_links(self) -> bool {
        self < Self(23, 2, 7)
    }

    /// Whether slurmd stops if it cannot load the plugin for `AutoDetect`. Before, it detects nothing.
    pub fn stops_without_detection_plugin(self) -> bool {
        self.is_at_least(23, 2)
    }

    /// Whether a GPU that has no line takes the vendors of those that have, and not the default.
    pub fn unlisted_gpus_take_flags(self) -> bool {
        self.is_at_least(25, 11)
    }

    /// Whether gres.conf has `Flags=env_uuid`. Before, a GPU with a UUID is always named by it.
    pub fn has_uuid_flag(self) -> bool {
        self.is_at_least(26, 5)
    }
}

impl fmt::Display for SlurmVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:02}.{}", self.0, self.1, self.2)
    }
}
