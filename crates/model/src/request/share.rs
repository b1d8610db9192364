//! A share, as people write it and as Slurm stores it.
//!
//! Slurm has one count for a GRES, and takes the last of several entries. It also stores a list as it
//! was written. So 600 MiB on each of two cards is stored as `gpu_mem:0600,gpu_mem:1200`: Slurm counts
//! the total, and the size outlives restarts and requeues. The zero tells this from two sizes that a
//! person has typed.

use serde::{Deserialize, Serialize};

use crate::gres::{Entry, entries, entry_text};
use crate::size::parse_share_mib;
use crate::{GPU_MEM, MOST_GPUS, Result, quoted, refuse};

/// What a count in a list is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Node,
    Task,
    Job,
    Socket,
}

/// How many distinct cards a share is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cards {
    PerNode(u64),
    PerTask(u64),
    /// The size is each task's, and a node's tasks have their sum on one card.
    OneForAllTasks,
}

/// Memory on each of some GPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub cards: Cards,
    pub gpu_type: Option<String>,
    pub mib: u64,
}

impl Cards {
    pub fn can_be_several(self) -> bool {
        !matches!(self, Self::PerNode(1) | Self::OneForAllTasks)
    }

    /// What any node of the job has at least.
    pub fn least(self) -> u64 {
        match self {
            Self::PerNode(count) | Self::PerTask(count) => count,
            Self::OneForAllTasks => 1,
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::PerNode(_) => Scope::Node,
            Self::PerTask(_) | Self::OneForAllTasks => Scope::Task,
        }
    }
}

impl Share {
    pub fn on_one_card(mib: u64) -> Self {
        Self {
            cards: Cards::PerNode(1),
            gpu_type: None,
            mib,
        }
    }

    /// One of its job's lists, with this in place of the share that it has.
    pub fn in_place_of_stored(&self, list: &str, prefix: &str) -> String {
        let others = entries(list).filter(|entry| !entry.is(GPU_MEM));
        let stored = self.to_stored(prefix);
        let all: Vec<_> = others.map(|entry| entry.text).chain([&*stored]).collect();
        all.join(",")
    }

    /// One `gpu_mem` entry, which by itself means one card.
    pub(super) fn parse(entry: &Entry, scope: Scope) -> Result<Self> {
        let (gpu_type, size) = match entry.fields().collect::<Vec<_>>()[..] {
            [size] if size.starts_with(|c: char| !c.is_alphabetic()) => (None, size),
            [gpu_type, size] if !gpu_type.is_empty() && !size.is_empty() => (Some(gpu_type), size),
            [] | [_] | [_, ""] => {
                let entry = entry.shown();
                refuse!(Request, "{entry} has no size", "add one, as in gpu_mem:8G")
            }
            _ => {
                let entry = entry.shown();
                refuse!(
                    Request,
                    "{entry} is not of the form gpu_mem[:type]:size",
                    "write it as in gpu_mem:8G"
                )
            }
        };
        if !entry.detail.is_empty() {
            let detail = quoted(entry.detail);
            refuse!(
                Request,
                "gpu_mem's size is followed by {detail} in brackets",
                "write it as in gpu_mem:8G"
            );
        }
        let mib = parse_share_mib(size)?;
        let cards = match scope {
            Scope::Node => Cards::PerNode(1),
            Scope::Task => Cards::OneForAllTasks,
            Scope::Job | Scope::Socket => refuse!(
                Request,
                "gpu_mem is counted for each node or each task",
                "use --gres=gpu_mem:{mib}"
            ),
        };
        Ok(Self {
            cards,
            gpu_type: gpu_type.map(String::from),
            mib,
        })
    }

    /// The share in one list as [`Self::to_stored`] writes it. `None` for any other list.
    pub fn from_stored(list: &str, scope: Scope) -> Option<Self> {
        let mut ours = entries(list).filter(|entry| entry.is(GPU_MEM));
        let (each, total) = (ours.next()?, ours.next());
        let share = Self::parse(&each, scope).ok()?;
        let Some(total) = total else {
            return Some(share);
        };
        let (mib, total_mib) = (share.mib, total.count());
        let cards = match (scope, total_mib / mib) {
            (Scope::Node, count @ 2..=MOST_GPUS) => Cards::PerNode(count),
            (Scope::Task, count @ 1..=MOST_GPUS) => Cards::PerTask(count),
            _ => return None,
        };
        let is_marked = each.fields().next_back() == Some(&format!("0{mib}"));
        let is_pair = is_marked && total_mib % mib == 0 && each.gres_type() == total.gres_type();
        (is_pair && ours.next().is_none()).then_some(Self { cards, ..share })
    }

    /// The share of a job that the controller has accepted.
    pub fn of_job(lists: &[(Scope, impl AsRef<str>)]) -> Option<Self> {
        let mut lists = lists.iter();
        lists.find_map(|(scope, list)| Self::from_stored(list.as_ref(), *scope))
    }

    /// In plain MiB. `prefix` is `gres/` or `gres:`.
    pub(super) fn to_stored(&self, prefix: &str) -> String {
        let entry = |count: String| {
            prefix.to_owned() + &entry_text(GPU_MEM, self.gpu_type.as_deref(), count)
        };
        let total = entry((self.mib * self.cards.least()).to_string());
        if self.cards.can_be_several() {
            format!("{},{total}", entry(format!("0{}", self.mib)))
        } else {
            total
        }
    }
}
