//! Reads the share in a request's TRES lists, and writes the lists again as Slurm can schedule them.

use super::gpus::{Gpus, one_type};
use super::raw::Size;
use super::share::{Cards, Scope, Share};
use crate::gres::{entries, entry_text};
use crate::{Error, GPU, GPU_MEM, OTHER_SHARED_GRES, Result, error, refuse};

/// Slurm's own limit on each list, in bytes.
const LONGEST_LIST: usize = 1024;

/// A request that holds a share. Its lists keep the order in which they were given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub share: Share,
    /// The number of nodes, if the share's cards were counted for the whole job.
    pub node_count: Option<u64>,
    /// The cards that each task is to be bound to.
    pub cards_per_task: Option<u64>,
    /// For each list, its scope and the entries that are neither `gpu` nor `gpu_mem`, as typed.
    others: Vec<(Scope, Vec<String>)>,
}

/// Whether a list has an entry for the GRES `name`.
pub fn mentions(list: &str, name: &str) -> bool {
    entries(list).any(|entry| entry.is(name))
}

fn given_twice() -> Error {
    error!(
        Request,
        "gpu_mem is given more than once, but a job has one size on all its cards",
        "give one size, and for several cards their number, as in --gres=gpu:2,gpu_mem:8G"
    )
}

impl Request {
    /// Reads a request's lists. `None` means that it has no `gpu_mem`.
    pub fn parse(
        lists: &[(Scope, impl AsRef<str>)],
        size: Size,
        tasks_per_gpu: Option<u64>,
    ) -> Result<Option<Self>> {
        let mut ours = lists
            .iter()
            .filter(|(_, list)| mentions(list.as_ref(), GPU_MEM));
        let Some((scope, list)) = ours.next() else {
            return Ok(None);
        };
        check_lengths(lists)?;
        let written = entries(list.as_ref()).filter(|entry| entry.is(GPU_MEM));
        let mut shares = written
            .map(|entry| Share::parse(&entry, *scope))
            .collect::<Result<Vec<_>>>()?;
        let share = match shares.len() {
            _ if ours.next().is_some() => None,
            1 => shares.pop(),
            _ => Share::from_stored(list.as_ref(), *scope),
        };
        Self::with_share(share.ok_or_else(given_twice)?, lists, size, tasks_per_gpu).map(Some)
    }

    /// Reads the lists as if their only `gpu_mem` were this share.
    pub(super) fn with_share(
        mut share: Share,
        lists: &[(Scope, impl AsRef<str>)],
        size: Size,
        tasks_per_gpu: Option<u64>,
    ) -> Result<Self> {
        let mut gpus = Gpus::in_lists(lists)?;
        if share.cards == Cards::PerNode(1) {
            gpus.count_from_tasks(size, tasks_per_gpu);
        }
        let mut others = Vec::new();
        for (scope, list) in lists {
            others.push((*scope, other_entries(list.as_ref())?));
        }
        share.gpu_type = one_type(gpus.gpu_type.as_deref(), share.gpu_type.as_deref())?;
        let (cards, node_count) = gpus.cards(size)?;
        share.cards = match (share.cards, cards) {
            (own, None) => own,
            (own, _) if own.can_be_several() => return Err(given_twice()),
            (Cards::OneForAllTasks, Some(Cards::PerNode(1))) => Cards::OneForAllTasks,
            (Cards::OneForAllTasks, Some(Cards::PerNode(count))) => {
                let mib = share.mib;
                refuse!(
                    Request,
                    "gpu_mem for each task cannot go with {count} GPUs for each node",
                    "for a card for each task, ask for --gpus-per-task=1 --gres=gpu_mem:{mib}"
                )
            }
            (_, Some(cards)) => cards,
        };
        let cards_per_task = match share.cards {
            Cards::PerTask(count) => Some(count),
            Cards::PerNode(2..) => gpus.per_task,
            _ => None,
        };
        Ok(Self {
            share,
            node_count,
            cards_per_task,
            others,
        })
    }

    /// The lists with the share as Slurm is to store it. `prefix` is `gres/` or `gres:`.
    pub fn as_share(&self, prefix: &str) -> Vec<String> {
        self.lists_with(self.share.cards.scope(), self.share.to_stored(prefix))
    }

    /// The lists with whole GPUs in place of the share: those of each task, or else this many on each node.
    pub fn as_whole_gpus(&self, prefix: &str, on_each_node: &str) -> Vec<String> {
        let (scope, count) = match self.share.cards {
            Cards::PerTask(count) => (Scope::Task, count.to_string()),
            _ => (Scope::Node, on_each_node.to_owned()),
        };
        let entry = entry_text(GPU, self.share.gpu_type.as_deref(), count);
        self.lists_with(scope, format!("{prefix}{entry}"))
    }

    /// The entry goes in the first list of that scope.
    fn lists_with(&self, scope: Scope, entry: String) -> Vec<String> {
        let mut lists = self.others.clone();
        if let Some((_, entries)) = lists.iter_mut().find(|(own, _)| *own == scope) {
            entries.push(entry);
        }
        lists.iter().map(|(_, entries)| entries.join(",")).collect()
    }
}

pub(super) fn check_lengths(lists: &[(Scope, impl AsRef<str>)]) -> Result {
    if lists
        .iter()
        .any(|(_, list)| list.as_ref().len() > LONGEST_LIST)
    {
        refuse!(
            TooLarge,
            "the request is longer than {LONGEST_LIST} bytes",
            "shorten it"
        );
    }
    Ok(())
}

/// The entries that are neither `gpu` nor `gpu_mem`.
pub(super) fn other_entries(list: &str) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for entry in entries(list).filter(|entry| !entry.is(GPU) && !entry.is(GPU_MEM)) {
        if OTHER_SHARED_GRES.iter().any(|name| entry.is(name)) {
            let entry = entry.shown();
            refuse!(
                Request,
                "{entry} cannot go with gpu_mem",
                "ask for one of them"
            );
        }
        kept.push(entry.text.to_owned());
    }
    Ok(kept)
}
