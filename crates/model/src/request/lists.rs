//! Reads the share in a request's TRES lists, and writes the lists again as Slurm can schedule them.

use crate::gres::{Entry, entries};
use crate::size::parse_share_mib;
use crate::{GPU, GPU_MEM, Result, quoted, refuse};

/// Slurm's own limit on each list, in bytes.
const LONGEST_LIST: usize = 1024;

/// What a count in a list is counted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Node,
    Task,
    Job,
    Socket,
}

/// Memory on one GPU.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub scope: Scope,
    pub gpu_type: Option<String>,
    pub mib: u64,
}

/// A request that holds a share. Its lists keep the order in which they were given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub share: Share,
    /// For each list, the entries that are neither `gpu` nor `gpu_mem`, as typed.
    others: Vec<Vec<String>>,
    /// Which list has the share.
    share_list: usize,
}

/// A `gpu` entry.
struct WholeGpus<'a> {
    gpu_type: Option<&'a str>,
    count: u64,
}

/// Without the prefix that Slurm has added.
fn shown(entry: &Entry) -> String {
    let fields: Vec<_> = [entry.name].into_iter().chain(entry.fields()).collect();
    quoted(&fields.join(":"))
}

impl<'a> WholeGpus<'a> {
    fn parse(entry: &Entry<'a>) -> Result<Self> {
        let (gpu_type, count) = match entry.fields().collect::<Vec<_>>()[..] {
            [] => (None, "1"),
            [count] if !count.contains(char::is_alphabetic) => (None, count),
            [gpu_type] => (Some(gpu_type), "1"),
            [gpu_type, count] => (Some(gpu_type), count),
            _ => (None, ""),
        };
        let Ok(count) = count.parse() else {
            let entry = shown(entry);
            refuse!(
                Request,
                "{entry} is not of the form gpu[:type][:count]",
                "write it as in gpu:1"
            );
        };
        Ok(Self { gpu_type, count })
    }
}

/// Whether a list has an entry for the GRES `name`.
pub fn mentions(list: &str, name: &str) -> bool {
    entries(list).any(|entry| entry.is(name))
}

fn gpu_count(entry: &Entry) -> Option<u64> {
    WholeGpus::parse(entry).ok().map(|gpus| gpus.count)
}

/// Whether a list asks for at least one whole GPU.
pub fn asks_for_gpus(list: &str) -> bool {
    entries(list).any(|entry| entry.is(GPU) && gpu_count(&entry) != Some(0))
}

/// The other entries of a list whose only `gpu` entry asks for one, or `None` for any other list.
pub fn without_single_gpu(list: &str) -> Option<Vec<&str>> {
    let (gpus, others): (Vec<_>, Vec<_>) = entries(list).partition(|entry| entry.is(GPU));
    let is_single = matches!(&gpus[..], [gpu] if gpu_count(gpu) == Some(1));
    is_single.then(|| others.iter().map(|entry| entry.text).collect())
}

impl Request {
    /// Reads a request's lists. `None` means that it has no `gpu_mem`.
    pub fn parse(lists: &[(Scope, impl AsRef<str>)]) -> Result<Option<Self>> {
        let lists = || lists.iter().map(|(scope, list)| (*scope, list.as_ref()));
        if !lists().any(|(_, list)| mentions(list, GPU_MEM)) {
            return Ok(None);
        }
        let (mut others, mut shares, mut gpus) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (scope, list)) in lists().enumerate() {
            if list.len() > LONGEST_LIST {
                refuse!(
                    TooLarge,
                    "the request is longer than {LONGEST_LIST} bytes",
                    "shorten it"
                );
            }
            let mut kept = Vec::new();
            for entry in entries(list) {
                if entry.is(GPU_MEM) {
                    shares.push((position, Share::parse(&entry, scope)?));
                } else if entry.is(GPU) {
                    gpus.push((scope, WholeGpus::parse(&entry)?));
                } else if entry.is("shard") || entry.is("mps") {
                    let entry = shown(&entry);
                    refuse!(
                        Request,
                        "{entry} cannot go with gpu_mem",
                        "ask for one of them"
                    );
                } else {
                    kept.push(entry.text.to_owned());
                }
            }
            others.push(kept);
        }
        let Ok([(share_list, mut share)]) = <[_; 1]>::try_from(shares) else {
            refuse!(
                Request,
                "gpu_mem is given more than once, but a job has one share on each node",
                "give one size, or ask for whole GPUs with --gres=gpu:N"
            );
        };
        share.absorb(&gpus)?;
        Ok(Some(Self {
            share,
            others,
            share_list,
        }))
    }

    /// The lists with the share in plain MiB. `prefix` is `gres/` or `gres:`.
    pub fn as_share(&self, prefix: &str) -> Vec<String> {
        let entry = self.share.entry(prefix, GPU_MEM, self.share.mib);
        self.lists_with(self.share_list, entry)
    }

    /// The lists with whole GPUs on each node in place of the share. The first list
    /// must be the one of [`Scope::Node`].
    pub fn as_whole_gpus(&self, prefix: &str, count: u64) -> Vec<String> {
        self.lists_with(0, self.share.entry(prefix, GPU, count))
    }

    fn lists_with(&self, position: usize, entry: String) -> Vec<String> {
        let mut lists = self.others.clone();
        lists[position].push(entry);
        lists.iter().map(|entries| entries.join(",")).collect()
    }
}

impl Share {
    fn parse(entry: &Entry, scope: Scope) -> Result<Self> {
        let (gpu_type, size) = match entry.fields().collect::<Vec<_>>()[..] {
            [size] if size.starts_with(|c: char| !c.is_alphabetic()) => (None, size),
            [gpu_type, size] if !gpu_type.is_empty() && !size.is_empty() => (Some(gpu_type), size),
            [] | [_] | [_, ""] => {
                let entry = shown(entry);
                refuse!(Request, "{entry} has no size", "add one, as in gpu_mem:8G")
            }
            _ => {
                let entry = shown(entry);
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
        if matches!(scope, Scope::Job | Scope::Socket) {
            refuse!(
                Request,
                "gpu_mem is counted for each node or each task",
                "use --gres=gpu_mem:{mib}"
            );
        }
        Ok(Self {
            scope,
            gpu_type: gpu_type.map(String::from),
            mib,
        })
    }

    fn entry(&self, prefix: &str, name: &str, count: u64) -> String {
        prefix.to_owned() + &crate::gres::entry_text(name, self.gpu_type.as_deref(), count)
    }

    /// Folds the habitual `gpu:1` into the share, which already means one GPU.
    fn absorb(&mut self, gpus: &[(Scope, WholeGpus)]) -> Result {
        let mib = self.mib;
        let mut on_each_node = 0;
        for (scope, gpus) in gpus.iter().filter(|(_, gpus)| gpus.count > 0) {
            if *scope != self.scope && matches!(scope, Scope::Task | Scope::Socket) {
                refuse!(
                    Request,
                    "GPUs for each task or socket cannot go with a share of one GPU",
                    "ask for --gres=gpu_mem:{mib} alone, or for whole GPUs alone"
                );
            }
            on_each_node += usize::from(*scope == Scope::Node);
            if gpus.count > 1 || on_each_node > 1 {
                let count = gpus.count.max(2);
                refuse!(
                    Request,
                    "a share is on one GPU of each node, so it cannot go with several GPUs",
                    "ask for --gres=gpu_mem:{mib} alone, or for whole GPUs with --gres=gpu:{count}"
                );
            }
            match (gpus.gpu_type, &self.gpu_type) {
                (Some(theirs), Some(ours)) if theirs != ours => {
                    let (theirs, ours) = (quoted(theirs), quoted(ours));
                    refuse!(
                        Request,
                        "gpu asks for type {theirs} and gpu_mem for type {ours}",
                        "name one type"
                    );
                }
                (Some(theirs), _) => self.gpu_type = Some(theirs.to_owned()),
                (None, _) => {}
            }
        }
        Ok(())
    }
}
