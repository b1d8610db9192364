//! Reads the GPU part of a request and writes it again as Slurm can schedule it.

pub mod binding;

use crate::size::parse_share_mib;
use crate::{GPU, GPU_MEM, Refusal, quoted, refuse};

/// Slurm's own limit on each of these strings.
pub const LONGEST_LIST: usize = 1024;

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
    share_list: usize,
}

/// One `name[:type][:count]` of a list.
struct Entry<'a> {
    name: &'a str,
    fields: Vec<&'a str>,
}

impl<'a> Entry<'a> {
    fn parse(mut text: &'a str) -> Self {
        // Slurm adds a prefix of its own even where the user typed the other spelling.
        loop {
            text = text.trim();
            match text.split_once([':', '/']) {
                Some((head, rest)) if head.trim().eq_ignore_ascii_case("gres") => text = rest,
                _ => break,
            }
        }
        let mut fields = text.split([':', '=']).map(str::trim);
        let name = fields.next().unwrap_or_default();
        Self {
            name,
            fields: fields.collect(),
        }
    }

    fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    fn shown(&self) -> String {
        quoted(&[&[self.name], &self.fields[..]].concat().join(":"))
    }

    /// The type and count of a `gpu` entry.
    fn as_gpus(&self) -> Result<(Option<&'a str>, u64), Refusal> {
        let (gpu_type, count) = match self.fields[..] {
            [] => (None, "1"),
            [count] if !count.contains(char::is_alphabetic) => (None, count),
            [gpu_type] => (Some(gpu_type), "1"),
            [gpu_type, count] => (Some(gpu_type), count),
            _ => (None, ""),
        };
        match count.parse() {
            Ok(count) => Ok((gpu_type, count)),
            Err(_) => refuse!("{} is not of the form gpu[:type][:count]", self.shown()),
        }
    }

    fn as_share(&self, scope: Scope) -> Result<Share, Refusal> {
        let (gpu_type, size) = match self.fields[..] {
            [size] if size.starts_with(|c: char| !c.is_alphabetic()) => (None, size),
            [gpu_type, size] if !gpu_type.is_empty() && !size.is_empty() => (Some(gpu_type), size),
            [] | [_] | [_, ""] => {
                refuse!("{} has no size; add one, as in gpu_mem:8G", self.shown())
            }
            _ => refuse!("{} is not of the form gpu_mem[:type]:size", self.shown()),
        };
        Ok(Share {
            scope,
            gpu_type: gpu_type.map(String::from),
            mib: parse_share_mib(size)?,
        })
    }
}

/// Whether a list has an entry for the GRES `name`.
pub fn mentions(list: &str, name: &str) -> bool {
    list.split(',').any(|text| Entry::parse(text).is(name))
}

/// Whether a list asks for at least one whole GPU.
pub fn asks_for_gpus(list: &str) -> bool {
    list.split(',')
        .map(Entry::parse)
        .any(|entry| entry.is(GPU) && !matches!(entry.as_gpus(), Ok((_, 0))))
}

/// The rest of a list whose only GPU entry asks for one, or `None` for any other list.
pub fn without_single_gpu(list: &str) -> Option<String> {
    let (gpus, others): (Vec<_>, Vec<_>) =
        list.split(',').partition(|text| Entry::parse(text).is(GPU));
    matches!(gpus[..], [gpu] if matches!(Entry::parse(gpu).as_gpus(), Ok((_, 1))))
        .then(|| others.join(","))
}

impl Request {
    /// Reads a request's lists. `None` means that it has no `gpu_mem` and must stay as it is.
    pub fn parse(lists: &[(Scope, &str)]) -> Result<Option<Self>, Refusal> {
        if !lists.iter().any(|(_, list)| mentions(list, GPU_MEM)) {
            return Ok(None);
        }
        let mut others = vec![Vec::new(); lists.len()];
        let mut shares = Vec::new();
        let mut gpus = Vec::new();
        for (position, &(scope, list)) in lists.iter().enumerate() {
            if list.len() > LONGEST_LIST {
                refuse!("the request is longer than {LONGEST_LIST} bytes; shorten it");
            }
            for text in list.split(',') {
                let entry = Entry::parse(text);
                if entry.is(GPU_MEM) {
                    shares.push((position, entry.as_share(scope)?));
                } else if entry.is(GPU) {
                    gpus.push((scope, entry.as_gpus()?));
                } else if entry.is("shard") || entry.is("mps") {
                    refuse!(
                        "{} cannot go with gpu_mem; ask for one of them",
                        entry.shown()
                    );
                } else if !entry.name.is_empty() {
                    others[position].push(text.trim().to_owned());
                }
            }
        }
        let Ok([(share_list, mut share)]) = <[_; 1]>::try_from(shares) else {
            refuse!(
                "gpu_mem is given more than once, but a job has one share on each node; \
                 give one size, or ask for whole GPUs with --gres=gpu:N"
            );
        };
        share.check_scope()?;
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
    fn entry(&self, prefix: &str, name: &str, count: u64) -> String {
        match &self.gpu_type {
            Some(gpu_type) => format!("{prefix}{name}:{gpu_type}:{count}"),
            None => format!("{prefix}{name}:{count}"),
        }
    }

    fn check_scope(&self) -> Result<(), Refusal> {
        if matches!(self.scope, Scope::Job | Scope::Socket) {
            refuse!(
                "gpu_mem is counted for each node or each task; use --gres=gpu_mem:{}",
                self.mib
            );
        }
        Ok(())
    }

    /// Folds the habitual `gpu:1` into the share, which already means one GPU.
    fn absorb(&mut self, gpus: &[(Scope, (Option<&str>, u64))]) -> Result<(), Refusal> {
        let mib = self.mib;
        let mut on_each_node = 0;
        for &(scope, (gpu_type, count)) in gpus.iter().filter(|(_, (_, count))| *count > 0) {
            if scope != self.scope && matches!(scope, Scope::Task | Scope::Socket) {
                refuse!(
                    "GPUs for each task or socket cannot go with a share of one GPU; \
                     ask for --gres=gpu_mem:{mib} alone, or for whole GPUs alone"
                );
            }
            on_each_node += usize::from(scope == Scope::Node);
            if count > 1 || on_each_node > 1 {
                refuse!(
                    "a share is on one GPU of each node, so it cannot go with several GPUs; \
                     ask for --gres=gpu_mem:{mib} alone, or for whole GPUs with --gres=gpu:{}",
                    count.max(2)
                );
            }
            match (gpu_type, &self.gpu_type) {
                (Some(other), Some(ours)) if other != ours => refuse!(
                    "gpu asks for type {} and gpu_mem for type {}; name one type",
                    quoted(other),
                    quoted(ours)
                ),
                (Some(other), _) => self.gpu_type = Some(other.to_owned()),
                (None, _) => {}
            }
        }
        Ok(())
    }
}
