//! The `gpu` entries of a request. Beside a share they say how many cards it is on.

use super::raw::Size;
use super::share::{Cards, Scope};
use crate::gres::{Entry, entries};
use crate::{GPU, MOST_GPUS, Result, quoted, refuse};

/// `None` for what is not given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpus {
    pub gpu_type: Option<String>,
    per_node: Option<u64>,
    pub per_task: Option<u64>,
    per_job: Option<u64>,
}

/// The type and the count of a `gpu` entry.
fn parse<'a>(entry: &Entry<'a>) -> Result<(Option<&'a str>, u64)> {
    let (gpu_type, count) = match entry.fields().collect::<Vec<_>>()[..] {
        [] => (None, "1"),
        [count] if !count.contains(char::is_alphabetic) => (None, count),
        [gpu_type] => (Some(gpu_type), "1"),
        [gpu_type, count] => (Some(gpu_type), count),
        _ => (None, ""),
    };
    let Ok(count) = count.parse() else {
        let entry = entry.shown();
        refuse!(
            Request,
            "{entry} is not of the form gpu[:type][:count]",
            "write it as in gpu:1"
        );
    };
    Ok((gpu_type, count))
}

/// Whether a list asks for at least one GPU.
pub fn asks_for_gpus(list: &str) -> bool {
    entries(list).any(|entry| entry.is(GPU) && !matches!(parse(&entry), Ok((_, 0))))
}

/// The one type that two parts of a request name, if either does.
pub fn one_type(first: Option<&str>, second: Option<&str>) -> Result<Option<String>> {
    if let Some((first, second)) = first.zip(second).filter(|(first, second)| first != second) {
        let (first, second) = (quoted(first), quoted(second));
        refuse!(
            Request,
            "a share is on GPUs of one type, and this asks for type {first} and for type {second}",
            "name one type"
        );
    }
    Ok(first.or(second).map(String::from))
}

impl Gpus {
    pub fn in_lists(lists: &[(Scope, impl AsRef<str>)]) -> Result<Self> {
        let mut gpus = Self::default();
        for (scope, list) in lists {
            gpus.add(list.as_ref(), *scope)?;
        }
        Ok(gpus)
    }

    /// As Slurm does for whole GPUs, where `--ntasks-per-gpu` comes with no number of them.
    pub fn count_from_tasks(&mut self, size: Size, tasks_per_gpu: Option<u64>) {
        if (self.per_node, self.per_task, self.per_job) == (None, None, None) {
            let both = size.tasks.zip(tasks_per_gpu);
            self.per_job = both.map(|(tasks, each)| tasks.div_ceil(each.max(1)).max(1));
        }
    }

    /// Takes in the `gpu` entries of one list.
    fn add(&mut self, list: &str, scope: Scope) -> Result {
        let parsed = entries(list)
            .filter(|entry| entry.is(GPU))
            .map(|entry| parse(&entry));
        let mut parsed = parsed.collect::<Result<Vec<_>>>()?;
        parsed.retain(|&(_, count)| count > 0);
        let (gpu_type, count) = match parsed[..] {
            [] => return Ok(()),
            [only] => only,
            _ => refuse!(
                Request,
                "gpu is given more than once beside a share, whose GPUs are of one type",
                "give it once, as in --gres=gpu:2,gpu_mem:8G"
            ),
        };
        self.gpu_type = one_type(self.gpu_type.as_deref(), gpu_type)?;
        let known = match scope {
            Scope::Node => &mut self.per_node,
            Scope::Task => &mut self.per_task,
            Scope::Job => &mut self.per_job,
            Scope::Socket => refuse!(
                Request,
                "GPUs for each socket cannot go with a share",
                "ask for them for each node, as in --gres=gpu:2,gpu_mem:8G"
            ),
        };
        if let Some(other) = known.replace(count).filter(|&other| other != count) {
            refuse!(
                Request,
                "one option asks for {other} GPU(s) and another for {count}",
                "give one of them"
            );
        }
        Ok(())
    }

    /// The cards that they ask for, if any, and the number of nodes that must then be exact.
    pub fn cards(&self, size: Size) -> Result<(Option<Cards>, Option<u64>)> {
        let (cards, nodes) = match (self.per_node, self.per_task, self.per_job) {
            (None, None, None) => return Ok((None, None)),
            (Some(count), _, None) => (Cards::PerNode(count), None),
            (None, Some(count), None) => (Cards::PerTask(count), None),
            (None, Some(count), Some(total))
                if size.tasks.and_then(|tasks| tasks.checked_mul(count)) == Some(total) =>
            {
                (Cards::PerTask(count), None)
            }
            (per_node, _, Some(total)) => {
                let nodes = (size.node_count())
                    .unwrap_or_else(|| per_node.map_or(1, |count| total.div_ceil(count)));
                if total % nodes != 0 || per_node.is_some_and(|count| count != total / nodes) {
                    refuse!(
                        Request,
                        "a share has as many cards on every node, and --gpus={total} does not divide so over {nodes} node(s)",
                        "give -N a number that it divides over, or ask with --gpus-per-node or --gpus-per-task alone"
                    );
                }
                (Cards::PerNode(total / nodes), (total > 1).then_some(nodes))
            }
        };
        let count = cards.least();
        if count > MOST_GPUS {
            refuse!(
                TooLarge,
                "no node can have {count} GPUs",
                "ask for at most as many as `sinfo -o %G` shows"
            );
        }
        Ok((Some(cards), nodes))
    }
}
