//! One node's lines in slurm.conf and gres.conf, against each other.

use std::collections::BTreeSet;

use gpu_mem_model::node::inventory::cores_value;
use gpu_mem_model::node::pools::{self, Count};
use gpu_mem_model::placement::node_gres::{Offer, offers};
use gpu_mem_model::{GPU, GPU_MEM, MOST_GPUS, config::slurm_conf, hostlist};

use super::findings::{Findings, RESTART_ALL, RESTART_SLURMD};
use super::{Config, gres_conf, plugins};
use crate::config_files::Line;
use crate::installation::{Version, slurm_version};

pub struct Node<'a> {
    pub name: String,
    pub line: Line,
    /// Its lines in gres.conf.
    gres_lines: Vec<&'a Line>,
    /// In lower case.
    pub detector: Option<String>,
}

impl<'a> Node<'a> {
    /// The wanted nodes, or if there are none, all that have any GRES.
    pub fn all(config: &'a Config, wanted: &[String]) -> Vec<Self> {
        let scopes: Vec<_> = config
            .gres
            .lines
            .iter()
            .map(|line| BTreeSet::from_iter(line.names("NodeName")))
            .collect();
        let mut nodes = Vec::new();
        for line in config.slurm.node_lines() {
            for name in line.names("NodeName") {
                if !(wanted.contains(&name) || wanted.is_empty() && line.get("Gres").is_some()) {
                    continue;
                }
                let own = config
                    .gres
                    .lines
                    .iter()
                    .zip(&scopes)
                    .filter(|(_, scope)| scope.is_empty() || scope.contains(&name));
                let gres_lines: Vec<_> = own.map(|(line, _)| line).collect();
                // A line for the node counts above the file's own setting.
                let detecting = gres_lines
                    .iter()
                    .filter(|line| line.get("AutoDetect").is_some());
                let detector = detecting
                    .max_by_key(|line| line.pairs.len() > 1)
                    .and_then(|line| line.get("AutoDetect"));
                let detector = detector
                    .map(str::to_lowercase)
                    .filter(|detector| detector != "off");
                nodes.push(Self {
                    name,
                    line: line.clone(),
                    gres_lines,
                    detector,
                });
            }
        }
        nodes
    }

    pub fn gres(&self) -> &str {
        self.line.get("Gres").unwrap_or_default()
    }

    pub fn offered(&self, name: &'static str) -> impl Iterator<Item = Offer<'_>> {
        offers(self.gres()).filter(move |offer| offer.name == name && offer.count > 0)
    }

    pub fn offers_gpu_mem(&self) -> bool {
        self.offered(GPU_MEM).next().is_some()
    }

    pub fn counts(&self) -> Vec<Count<'_>> {
        self.offered(GPU_MEM)
            .map(|offer| Count {
                gpu_type: offer.gres_type,
                mib: offer.count,
            })
            .collect()
    }

    /// The gres.conf lines that serve one entry of `Gres=`. An entry with no type takes any.
    pub fn lines_for(&self, offer: Offer) -> Vec<&'a Line> {
        let same = |ours: Option<&str>, theirs: &str| {
            ours.is_some_and(|ours| ours.eq_ignore_ascii_case(theirs))
        };
        let serves = |line: &&Line| {
            same(line.get("Name"), offer.name)
                && offer
                    .gres_type
                    .is_none_or(|name| same(line.get("Type"), name))
        };
        self.gres_lines.iter().copied().filter(serves).collect()
    }

    /// Returns whether the lines agree well enough to compare them with the hardware.
    pub fn check(&self, config: &Config, is_here: bool, findings: &mut Findings) -> bool {
        let before = findings.faults();
        if self.offers_gpu_mem() {
            for fault in slurm_conf::node_faults(self.gres()) {
                findings.fault(&self.line.place, fault.cause, fault.fix, RESTART_ALL);
            }
        } else if self.offered(GPU).any(|gpu| gpu.no_consume) {
            let cause = "gpu:no_consume does not share a card: Slurm then counts nothing, and gives jobs no GPU of their own";
            findings.fault(
                &self.line.place,
                cause,
                "remove :no_consume, and add the gpu_mem lines that `sgpumem config` prints",
                RESTART_ALL,
            );
        }
        let mut seen = BTreeSet::new();
        for line in self
            .gres_lines
            .iter()
            .filter(|line| line.get("Name") == Some(GPU))
        {
            self.check_cores(line, findings);
            if let Some(files) = gres_conf::devices(line)
                .into_iter()
                .find(|files| !seen.insert(files.clone()))
            {
                findings.fault(
                    &line.place,
                    format!("{} is listed twice", files.join(",")),
                    "list each GPU once",
                    RESTART_SLURMD,
                );
            }
        }
        for line in self
            .gres_lines
            .iter()
            .filter(|line| line.get("NodeName").is_some() || self.gres().is_empty())
        {
            if let Some(name) = line
                .get("Name")
                .filter(|name| offers(self.gres()).all(|offer| offer.name != *name))
            {
                let cause = format!(
                    "gres.conf gives the node {name} and its Gres= does not, so Slurm ignores it"
                );
                findings.warning(
                    &self.line.place,
                    cause,
                    format!("add {name}:{} to its Gres=", gres_conf::count(line)),
                    RESTART_ALL,
                );
            }
        }
        self.offered(GPU)
            .for_each(|offer| self.check_gpus(config, offer, is_here, findings));
        self.offered(GPU_MEM)
            .for_each(|offer| self.check_memory(offer, findings));
        if self.offers_gpu_mem() && !is_here && findings.faults() == before {
            self.check_pools(findings);
        }
        findings.faults() == before
    }

    fn check_gpus(&self, config: &Config, offer: Offer, is_here: bool, findings: &mut Findings) {
        let lines = self.lines_for(offer);
        let listed: u64 = lines
            .iter()
            .map(|line| gres_conf::devices(line).len() as u64)
            .sum();
        let of_type = offer
            .gres_type
            .map_or(String::new(), |name| format!(" Type={name}"));
        let cause = format!(
            "slurm.conf gives the node {} GPU(s){of_type}, and gres.conf lists device files for {listed}",
            offer.count
        );
        let can_detect = !is_here
            || plugins::has_our_gpu_plugin(config)
            || plugins::find(config, "gpu_nvml.so").is_some();
        if listed > offer.count {
            findings.warning(
                &self.line.place,
                cause,
                format!("write a count of {listed} in Gres=, or Slurm uses only the first"),
                RESTART_ALL,
            );
        } else if listed < offer.count && self.detector.as_deref() == Some("nvml") && !can_detect {
            let fix = "write the lines that `sgpumem config` prints, or put lib/slurm-gpu-mem first in PluginDir";
            let cause = "this Slurm was built without NVML, so AutoDetect=nvml cannot work";
            findings.fault(
                config.gres.place_of("AutoDetect"),
                cause,
                fix,
                RESTART_SLURMD,
            );
        } else if listed < offer.count && self.detector.is_none() {
            let place = lines
                .first()
                .map_or(config.gres.whole(), |line| line.place.clone());
            let fix = format!(
                "write Name=gpu{of_type} File=/dev/nvidia[0-{}], or what `sgpumem config` prints",
                offer.count - 1
            );
            findings.fault(
                place,
                format!("{cause}, so the node reports \"count reported lower than configured\""),
                fix,
                RESTART_SLURMD,
            );
        }
    }

    fn check_memory(&self, offer: Offer, findings: &mut Findings) {
        let lines = self.lines_for(offer);
        let Some(first) = lines.first() else { return };
        let of_type = offer
            .gres_type
            .map_or(String::new(), |name| format!(" Type={name}"));
        let fix = format!(
            "write one line, Name=gpu_mem{of_type} Count={}, or change Gres= to match",
            offer.count
        );
        let cause = format!(
            "gres.conf counts {} MiB where slurm.conf has {}",
            gres_conf::count(first),
            offer.count
        );
        match gres_conf::count(first).cmp(&offer.count) {
            _ if lines.len() > 1 => findings.fault(
                &lines[1].place,
                "gpu_mem is counted more than once",
                fix,
                RESTART_SLURMD,
            ),
            std::cmp::Ordering::Less => findings.fault(&first.place, cause, fix, RESTART_SLURMD),
            std::cmp::Ordering::Greater => {
                findings.warning(&first.place, cause, fix, RESTART_SLURMD)
            }
            std::cmp::Ordering::Equal => {}
        }
    }

    /// From afar, a count for GPUs of several types may be one that the node's driver can split.
    fn check_pools(&self, findings: &mut Findings) {
        let counts = self.counts();
        let untyped = counts.iter().all(|count| count.gpu_type.is_none());
        let each = |offer: Offer<'_>| offer.count.min(MOST_GPUS) as usize;
        let types: Vec<_> = self
            .offered(GPU)
            .flat_map(|offer| vec![offer.gres_type.filter(|_| !untyped); each(offer)])
            .collect();
        if let Err(refusal) = pools::split(&counts, &types, None) {
            findings.refusal(&self.line.place, refusal, RESTART_ALL);
        }
    }

    fn check_cores(&self, line: &Line, findings: &mut Findings) {
        let Some(written) = line.get("Cores").or(line.get("CPUs")) else {
            return;
        };
        let number = |key| self.line.number(key);
        let threads = number("ThreadsPerCore").unwrap_or(1).max(1);
        let per_socket = number("CoresPerSocket").unwrap_or(1).max(1);
        let on_boards = number("SocketsPerBoard")
            .map(|sockets| sockets.saturating_mul(number("Boards").unwrap_or(1)));
        let sockets = on_boards
            .or(number("Sockets"))
            .or(number("CPUs").map(|cpus| cpus / threads / per_socket))
            .unwrap_or(1)
            .max(1);
        let Some(all) = sockets.checked_mul(per_socket).map(|all| all as usize) else {
            return;
        };
        let Some(cores) = hostlist::numbers(written) else {
            return findings.fault(
                &line.place,
                format!("{written} is not a range of cores"),
                "write one such as Cores=0-17",
                RESTART_SLURMD,
            );
        };
        let near = cores.iter().map(|core| (core % all) as u32 / per_socket);
        let right = cores_value(near, sockets, per_socket);
        let cause = if cores.iter().any(|&core| core >= all) {
            format!("{written} numbers threads, and the node has only {all} cores")
        } else if hostlist::numbers(&right) != Some(cores) {
            format!("cores {written} are not one whole socket, or all of them")
        } else {
            return;
        };
        // Older versions take such a range, and ignore or obey it.
        match slurm_version().is_none_or(|version| version >= Version(24, 11, 0)) {
            true => findings.fault(
                &line.place,
                cause,
                format!("write Cores={right}"),
                RESTART_SLURMD,
            ),
            false => findings.warning(
                &line.place,
                format!("{cause}, which Slurm 24.11 refuses"),
                format!("write Cores={right}"),
                RESTART_SLURMD,
            ),
        }
    }
}
