//! Every fault that the config files, and the hardware of this host's nodes, can show.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::file::Line;
use super::nodes::{IndexedNode, NodeIndex, SlurmFiles};
use super::slurm_conf::SlurmConf;
use super::{gres_conf, gres_line};
use crate::gres::entries;
use crate::node::config::{Detection, NodeConfig, Site};
use crate::node::cores::Topology;
use crate::node::detection;
use crate::node::hardware::Hardware;
use crate::node::{Resolved, resolve};
use crate::placement::node_gres::{offered, offers_gpu_mem};
use crate::syntax::items;
use crate::{Change, Error, GPU, GPU_MEM, Kind, Result, error, quoted, refuse};

/// What the files alone do not tell.
pub trait Host {
    fn site(&self) -> &Site;

    /// Whether the node runs on this host.
    fn runs(&self, node: &str) -> bool;

    /// Looks at these files, and asks the driver if any is one of its, or if `always_asks`.
    fn survey(&self, files: &[String], always_asks: bool, topology: Topology) -> Result<Hardware>;

    fn gpu_plugin(&self) -> GpuPlugin;
}

/// The `gres/gpu` that slurmd would load on this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuPlugin {
    Ours,
    Slurms,
    /// There is no `gpu_nvml.so`. A Slurm that was built with one, as Debian's and Ubuntu's were
    /// before it went to another package, `demands_it` wherever there is a driver.
    SlurmsWithoutNvml {
        demands_it: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Finding {
    /// A fault keeps a node from running, or from keeping its promises. The rest are warnings.
    pub is_fault: bool,
    pub error: Error,
}

#[derive(Default)]
pub struct Examination {
    /// Each with the first node in which it was found, unless it is the whole cluster's.
    pub findings: Vec<(Finding, Option<IndexedNode>)>,
    /// One line serves many nodes.
    seen: HashSet<Finding>,
    /// The nodes that were examined.
    pub nodes: Vec<IndexedNode>,
    /// What slurmd would load on each sound node of this host.
    pub resolved: Vec<(String, Resolved)>,
}

impl Examination {
    fn add(&mut self, is_fault: bool, error: Error, node: Option<&IndexedNode>) {
        let finding = Finding { is_fault, error };
        if self.seen.insert(finding.clone()) {
            self.findings.push((finding, node.cloned()));
        }
    }

    pub fn faults(&self) -> impl Iterator<Item = (&Error, Option<&IndexedNode>)> {
        let faults = self.findings.iter().filter(|(finding, _)| finding.is_fault);
        faults.map(|(finding, node)| (&finding.error, node.as_ref()))
    }

    pub fn has_faults(&self) -> bool {
        self.faults().next().is_some()
    }
}

/// What keeps the files from being read as they were meant. Nothing else is examined until there is none.
pub fn syntax_faults(files: &SlurmFiles) -> Vec<Error> {
    let mut faults = [&files.slurm.errors[..], &files.gres.errors].concat();
    let at_line = |line: &Line, result: Result| result.err().map(|error| error.at(&line.place));
    for line in &files.slurm.lines {
        faults.extend(at_line(line, check_names(line)));
    }
    for line in &files.gres.lines {
        faults.extend(at_line(
            line,
            check_names(line).and_then(|()| gres_line::check_keys(line)),
        ));
    }
    faults
}

/// After a space that is no plain one, Slurm takes the rest of the line for part of a name.
fn check_names(line: &Line) -> Result {
    let mut names = ["NodeName", "Name", "Gres"]
        .into_iter()
        .filter_map(|key| line.get(key));
    if let Some(value) = names.find(|value| value.contains('=')) {
        let value = quoted(value);
        refuse!(
            Syntax,
            "{value} is read as one value",
            "separate the keys with plain spaces, outside any quotes"
        );
    }
    Ok(())
}

/// Examines the `wanted` nodes, or if there are none, all that have any GRES.
pub fn examine(
    files: &SlurmFiles,
    index: &NodeIndex,
    wanted: &[String],
    host: &impl Host,
) -> Examination {
    let wanted: HashSet<_> = wanted.iter().collect();
    let is_wanted = |node: &&IndexedNode| {
        wanted.contains(&node.name) || wanted.is_empty() && !index.line_of(node).gres().is_empty()
    };
    let nodes: Vec<_> = index.nodes.iter().filter(is_wanted).cloned().collect();
    let mut examination = Examination::default();
    let lines: BTreeSet<_> = nodes.iter().map(|node| node.line).collect();
    let gres_values: BTreeSet<_> = lines
        .into_iter()
        .map(|line| index.lines[line].gres())
        .collect();
    examine_cluster(files, &gres_values, host.site(), &mut examination);

    // On other hosts, nodes that are described alike have the same findings.
    let mut elsewhere = HashMap::new();
    for node in &nodes {
        let line = index.line_of(node);
        let findings = if host.runs(&node.name) {
            let (findings, resolved) = findings_of_node(index, node, host);
            examination
                .resolved
                .extend(resolved.map(|resolved| (node.name.clone(), resolved)));
            findings
        } else {
            let description = (
                line.gres(),
                line.topology(),
                line.is_cloud(),
                &node.own_gres_lines,
            );
            let findings = elsewhere
                .entry(description)
                .or_insert_with(|| findings_of_node(index, node, host).0);
            findings.clone()
        };
        for Finding { is_fault, error } in findings {
            examination.add(is_fault, error.at(&line.line.place), Some(node));
        }
    }
    examination.nodes = nodes;
    examination
}

/// The cluster-wide faults, each at the line of its key.
pub fn unsafe_settings(files: &SlurmFiles, conf: &SlurmConf) -> Vec<Error> {
    conf.faults()
        .into_iter()
        .map(|fault| at_its_key(fault, files))
        .collect()
}

fn at_its_key(error: Error, files: &SlurmFiles) -> Error {
    match error.change.as_deref() {
        Some(&(Change::SetKey(key, _) | Change::RemoveItem(key, _))) => {
            error.at(&files.slurm.place_of(key))
        }
        _ => error,
    }
}

fn examine_cluster(
    files: &SlurmFiles,
    gres_values: &BTreeSet<&str>,
    site: &Site,
    examination: &mut Examination,
) {
    let conf = SlurmConf::from_file(&files.slurm, site.slurm);
    let mut missing: BTreeSet<_> = gres_values
        .iter()
        .flat_map(|gres| entries(gres))
        .map(|entry| entry.name)
        .collect();
    // Our own names in another letter case are the node's fault.
    let is_miscased = |name: &str| {
        [GPU, GPU_MEM]
            .iter()
            .any(|ours| ours.eq_ignore_ascii_case(name) && *ours != name)
    };
    missing.retain(|name| {
        !is_miscased(name) && !items(&conf.gres_types).any(|listed| listed == *name)
    });
    if !missing.is_empty() {
        let all: Vec<_> = items(&conf.gres_types)
            .chain(missing.iter().copied())
            .collect();
        let (missing, all) = (Vec::from_iter(missing).join(","), all.join(","));
        let error = error!(
            ClusterSetting,
            "a node has Gres={missing}, which GresTypes does not list, so jobs get \"Invalid generic resource (gres) specification\"",
            "write GresTypes={all}",
            Change::SetKey("GresTypes", all)
        );
        examination.add(true, at_its_key(error, files), None);
    }
    if conf.has_gpu_mem() && gres_values.iter().any(|gres| offers_gpu_mem(gres)) {
        for fault in unsafe_settings(files, &conf) {
            examination.add(true, fault, None);
        }
        if let Some(warning) = conf.missing_cli_filter() {
            examination.add(false, at_its_key(warning, files), None);
        }
    }
}

/// The files that slurmd demands: those of all the node's lines, even of lines that it then ignores.
pub fn listed_files(lines: &[&Line]) -> Vec<String> {
    lines
        .iter()
        .flat_map(|line| gres_line::devices(line))
        .flatten()
        .collect()
}

/// The node's first fault and its warnings, and what slurmd would load if it has no fault.
fn findings_of_node(
    index: &NodeIndex,
    node: &IndexedNode,
    host: &impl Host,
) -> (Vec<Finding>, Option<Resolved>) {
    let (mut findings, mut warnings) = (Vec::new(), Vec::new());
    let resolved = examine_node(index, node, host, &mut warnings).map_err(|error| {
        findings.push(Finding {
            is_fault: true,
            error,
        })
    });
    findings.extend(warnings.into_iter().map(|error| Finding {
        is_fault: false,
        error,
    }));
    (findings, resolved.ok())
}

fn examine_node(
    index: &NodeIndex,
    node: &IndexedNode,
    host: &impl Host,
    warnings: &mut Vec<Error>,
) -> Result<Resolved> {
    let (site, lines) = (host.site(), index.gres_lines_of(node));
    let merged = gres_conf::merge(index.line_of(node), &lines, site.slurm)?;
    warnings.extend(merged.warnings);
    let mut config = merged.config;
    if host.gpu_plugin() == GpuPlugin::Ours {
        // It writes such records anew before gpu_mem's plugin sees them.
        for gpu in &mut config.gpus {
            gpu.is_miscased = false;
        }
    }
    if config.counts.is_empty() && offered(&config.gres, GPU).any(|gpu| gpu.is_no_consume()) {
        refuse!(
            NodeLines,
            "gpu:no_consume does not share a card: Slurm then counts nothing, and gives jobs no GPU of their own",
            "remove :no_consume, and add the gpu_mem lines that `sgpumem config` prints"
        );
    }
    let mut resolved = if host.runs(&node.name) {
        let hardware = survey(&mut config, &lines, host)?;
        match resolve(site, &config, Some(&hardware)) {
            // With no code of ours in slurmd, the node starts whatever its driver says.
            Err(error)
                if config.counts.is_empty()
                    && host.gpu_plugin() != GpuPlugin::Ours
                    && error.kind != Kind::NodeLines =>
            {
                warnings.push(error);
                resolve(site, &config, None)?
            }
            result => result?,
        }
    } else {
        resolve(site, &config, None)?
    };
    warnings.append(&mut resolved.warnings);
    Ok(resolved)
}

/// Also settles what `AutoDetect=nvml` will do with this host's plugins.
fn survey(config: &mut NodeConfig, lines: &[&Line], host: &impl Host) -> Result<Hardware> {
    let detects = matches!(config.detection, Detection::ByDriver);
    let hardware = host.survey(&listed_files(lines), detects, config.topology)?;
    if detects {
        let needs_detection = config.gpus.iter().any(|gpu| gpu.files.is_empty());
        let has_driver = hardware.inventory.is_some();
        let would_stop = host.site().slurm.stops_without_detection_plugin();
        match host.gpu_plugin() {
            GpuPlugin::SlurmsWithoutNvml { demands_it }
                if needs_detection || demands_it && has_driver && would_stop =>
            {
                let line = lines.iter().rfind(|line| line.get("AutoDetect").is_some());
                let error = error!(
                    NodeLines,
                    "this Slurm has no gpu_nvml.so: it was built without NVML, or that package is not installed. So AutoDetect=nvml cannot work",
                    "remove it and write the lines that `sgpumem config` prints, or put lib/slurm-gpu-mem first in PluginDir",
                    Change::RemoveKey("AutoDetect".to_owned())
                );
                return Err(error.at(line.map(|line| &line.place)));
            }
            // Slurm's own plugin then goes on with the lines as they are.
            GpuPlugin::SlurmsWithoutNvml { .. } => config.detection = Detection::Off,
            GpuPlugin::Slurms if !has_driver && !needs_detection => {
                config.detection = Detection::Off
            }
            GpuPlugin::Slurms | GpuPlugin::Ours => {}
        }
    }
    for line in lines {
        for file in listed_files(&[line]) {
            hardware
                .file(&file)
                .map_err(|error| error.at(&line.place))?;
        }
    }
    if matches!(config.detection, Detection::ByDriver)
        && host.gpu_plugin() == GpuPlugin::Slurms
        && let Some(gpus) =
            detection::in_slurms_order(&config.gpus, &hardware, config.topology, host.site().slurm)
    {
        (config.gpus, config.detection) = (gpus, Detection::Off);
    }
    Ok(hardware)
}
