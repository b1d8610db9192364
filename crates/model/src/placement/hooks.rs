//! The calls inside slurmctld that we redirect, and what depends on each. The controller installs them
//! from this list, and `sgpumem check` looks for the same ones in Slurm's files.
//!
//! Each is a function that its caller imports from another file. A call within one file has no slot
//! to redirect where Slurm is linked with `-Bsymbolic-functions`, as on Ubuntu.

use crate::version::SlurmVersion;
use crate::{Error, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    JobTest,
    PluginLoad,
    NodeTest,
    GresLookup,
    NodeCopy,
    JobAllocation,
    JobRelease,
    NodesBuilt,
    Registration,
    GresUsed,
}

/// The file whose calls are redirected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Controller,
    SelectPlugin,
}

/// What cannot be had without a hook, the gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependant {
    EveryShare,
    ChoiceOfCards,
    ChangeOfCounts,
    UseOfEachCard,
}

impl Caller {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Controller => "slurmctld",
            Self::SelectPlugin => "select_cons_tres.so",
        }
    }
}

impl Hook {
    /// Those that this Slurm needs.
    pub fn all(slurm: SlurmVersion) -> impl Iterator<Item = Self> {
        let always = [
            Self::JobTest,
            Self::PluginLoad,
            Self::NodeTest,
            Self::GresLookup,
            Self::JobAllocation,
            Self::JobRelease,
            Self::NodesBuilt,
            Self::Registration,
            Self::GresUsed,
        ];
        let node_copy = slurm.unties_copied_nodes().then_some(Self::NodeCopy);
        always.into_iter().chain(node_copy)
    }

    pub fn symbol(self, slurm: SlurmVersion) -> &'static str {
        match self {
            Self::JobTest => "select_g_job_test",
            Self::PluginLoad => "plugin_context_create",
            Self::NodeTest => "gres_job_test",
            Self::GresLookup => "slurm_list_find_first",
            Self::NodeCopy => "gres_node_state_list_dup",
            Self::JobAllocation if slurm.has_stepmgr() => "gres_stepmgr_job_alloc",
            Self::JobAllocation => "gres_ctld_job_alloc",
            Self::JobRelease if slurm.has_stepmgr() => "gres_stepmgr_job_dealloc",
            Self::JobRelease => "gres_ctld_job_dealloc",
            Self::NodesBuilt => "cr_init_global_core_data",
            Self::Registration => "gres_node_config_unpack",
            Self::GresUsed => "gres_get_node_used",
        }
    }

    pub fn caller(self) -> Caller {
        match self {
            Self::JobTest | Self::PluginLoad | Self::Registration | Self::GresUsed => {
                Caller::Controller
            }
            _ => Caller::SelectPlugin,
        }
    }

    pub fn dependant(self, slurm: SlurmVersion) -> Dependant {
        match self {
            Self::JobTest | Self::NodeTest if !slurm.knows_unregistered_nodes() => {
                Dependant::EveryShare
            }
            Self::NodeCopy | Self::JobRelease | Self::NodesBuilt => Dependant::EveryShare,
            Self::JobTest | Self::PluginLoad | Self::NodeTest | Self::GresLookup => {
                Dependant::ChoiceOfCards
            }
            Self::JobAllocation | Self::Registration => Dependant::ChangeOfCounts,
            Self::GresUsed => Dependant::UseOfEachCard,
        }
    }

    /// For a Slurm whose caller does not import the function.
    pub fn missing(self, slurm: SlurmVersion) -> Error {
        let (caller, symbol) = (self.caller().file_name(), self.symbol(slurm));
        let (effect, meanwhile) = match self.dependant(slurm) {
            Dependant::EveryShare => ("every share is refused", ""),
            Dependant::ChoiceOfCards => (
                "shares of several cards are refused, as are all shares under KeepWhole, and the \
                 rest take the first card that fits, even a reserved one",
                ". Until then, reserve whole nodes",
            ),
            Dependant::ChangeOfCounts => (
                "the controller can lose count of a node's cards when their sizes change",
                ". Until then, drain a node before changing its count",
            ),
            Dependant::UseOfEachCard => ("GresUsed counts cards, and not MiB", ""),
        };
        error!(
            Installation,
            "this Slurm's {caller} does not import {symbol}, which we redirect, so {effect}",
            "use a Slurm built from unchanged source, and without --without-shared-libslurm{meanwhile}"
        )
    }
}
