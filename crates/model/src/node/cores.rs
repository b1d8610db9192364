//! The cores that a GPU is near, as Slurm numbers them.

use std::ops::RangeInclusive;

use crate::version::SlurmVersion;
use crate::{Change, Error, error, hostlist, quoted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Topology {
    pub sockets: u32,
    pub cores_per_socket: u32,
}

/// What this Slurm makes of a `Cores=` value.
#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Sound,
    /// It obeys the value, which a later release refuses.
    Obeyed(Error),
    /// It takes the GPU to be near every core.
    Ignored(Error),
    /// The controller rejects the node.
    Rejected(Error),
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            sockets: 1,
            cores_per_socket: 1,
        }
    }
}

impl Topology {
    fn socket_size(self) -> usize {
        self.cores_per_socket.max(1) as usize
    }

    fn cores(self) -> usize {
        self.sockets.max(1) as usize * self.socket_size()
    }

    pub fn all_cores(self) -> String {
        format!("0-{}", self.cores() - 1)
    }

    /// The `Cores` value for a GPU near these sockets. Every Slurm takes one socket, or all.
    pub fn cores_near(self, sockets: &[u32]) -> String {
        match sockets {
            [first, rest @ ..]
                if *first < self.sockets && rest.iter().all(|other| other == first) =>
            {
                let first_core = *first as usize * self.socket_size();
                format!("{first_core}-{}", first_core + self.socket_size() - 1)
            }
            _ => self.all_cores(),
        }
    }

    /// The sockets that a `Cores` value touches. Numbers past the last core are taken for the
    /// cores' further threads, which is how Linux numbers them on most machines.
    pub fn sockets_of(self, cores: &str) -> Vec<u32> {
        let mut sockets = Vec::new();
        for range in hostlist::ranges(cores).unwrap_or_default() {
            let touched = range.start() / self.socket_size()..=range.end() / self.socket_size();
            let count = self.sockets.max(1) as usize;
            sockets.extend(touched.take(count).map(|socket| (socket % count) as u32));
        }
        sockets
    }

    pub fn judge(self, written: &str, slurm: SlurmVersion) -> Judgement {
        let fault = |problem: &str| {
            let (written, right) = (quoted(written), self.cores_near(&self.sockets_of(written)));
            error!(
                NodeLines,
                "a GPU's Cores= or CPUs= is {written}, which {problem}",
                "write Cores={right}",
                Change::SetKey("Cores", right)
            )
        };
        let cores = self.cores();
        let ranges = hostlist::ranges(written).map(joined);
        let Some(ranges) = ranges
            .as_ref()
            .filter(|all| all.iter().all(|range| *range.end() < cores))
        else {
            let error = match ranges {
                Some(_) => fault(&format!(
                    "goes past the node's {cores} cores, as numbers of threads do"
                )),
                None => fault("is not a range of cores"),
            };
            return if slurm.needs_whole_sockets() {
                Judgement::Rejected(error)
            } else {
                Judgement::Ignored(error)
            };
        };
        let size = self.socket_size();
        let (problem, is_rejected) = match &ranges[..] {
            [range]
                if range.start() % size == 0
                    && [size, cores].contains(&(range.end() + 1 - range.start())) =>
            {
                return Judgement::Sound;
            }
            _ if ranges
                .iter()
                .all(|range| range.start() % size == 0 && (range.end() + 1) % size == 0) =>
            {
                (
                    "is not one socket or all of them, as Slurm demands from 25.11",
                    slurm.needs_one_socket_or_all(),
                )
            }
            _ => (
                "covers part of a socket, as Slurm forbids from 24.11",
                slurm.needs_whole_sockets(),
            ),
        };
        if is_rejected {
            Judgement::Rejected(fault(problem))
        } else {
            Judgement::Obeyed(fault(problem))
        }
    }
}

/// The same numbers in rising order, with ranges that touch made one.
pub(super) fn joined(mut ranges: Vec<RangeInclusive<usize>>) -> Vec<RangeInclusive<usize>> {
    ranges.sort_by_key(|range| *range.start());
    let mut joined: Vec<RangeInclusive<usize>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if *range.start() <= last.end().saturating_add(1) => {
                *last = *last.start()..=*last.end().max(range.end());
            }
            _ => joined.push(range),
        }
    }
    joined
}
