//! gres.conf's lines, each on its own.

use gpu_mem_model::placement::node_gres::parse_count;
use gpu_mem_model::{GPU_MEM, quoted};

use super::Config;
use super::findings::{Findings, RESTART_SLURMD};
use crate::config_files::Line;

const KEYS: [&str; 13] = [
    "AutoDetect",
    "Count",
    "CPUs",
    "Cores",
    "File",
    "Files",
    "Flags",
    "Link",
    "Links",
    "MultipleFiles",
    "Name",
    "NodeName",
    "Type",
];
const DETECTORS: [&str; 7] = ["off", "nvml", "nvidia", "rsmi", "oneapi", "nrt", "full"];

/// The files of each device on a line.
pub fn devices(line: &Line) -> Vec<Vec<String>> {
    match line.names("MultipleFiles") {
        files if files.is_empty() => line
            .names("File")
            .into_iter()
            .chain(line.names("Files"))
            .map(|file| vec![file])
            .collect(),
        files => vec![files],
    }
}

pub fn count(line: &Line) -> u64 {
    line.get("Count")
        .and_then(parse_count)
        .unwrap_or(devices(line).len().max(1) as u64)
}

pub fn check_lines(config: &Config, findings: &mut Findings) {
    for line in &config.gres.lines {
        if let Some((cause, fix)) = fault_of(line) {
            findings.fault(&line.place, cause, fix, RESTART_SLURMD);
        }
    }
}

fn fault_of(line: &Line) -> Option<(String, String)> {
    let (name, files) = (line.get("Name"), devices(line).len() as u64);
    if let Some((key, _)) = line
        .pairs
        .iter()
        .find(|(key, _)| !KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)))
    {
        return Some((
            format!("gres.conf has no key {}", quoted(key)),
            format!("use one of {}", KEYS.join(", ")),
        ));
    }
    if let Some(detector) = line.get("AutoDetect").filter(|value| {
        !DETECTORS
            .iter()
            .any(|known| value.to_lowercase().contains(known))
    }) {
        return Some((
            format!("there is no AutoDetect={detector}"),
            "write AutoDetect=nvml, or AutoDetect=off".to_owned(),
        ));
    }
    let starts_well = ["Name", "NodeName", "AutoDetect"]
        .iter()
        .any(|key| line.pairs[0].0.eq_ignore_ascii_case(key));
    if !starts_well || name.is_none() && line.get("AutoDetect").is_none() {
        return Some((
            "the line does not start with Name= or NodeName= and Name=".to_owned(),
            "start it with Name=gpu".to_owned(),
        ));
    }
    if let Some(count) = line
        .get("Count")
        .filter(|count| parse_count(count).is_none())
    {
        return Some((
            format!("Count={count} is not a whole number"),
            "write a plain number; for gpu_mem it is MiB".to_owned(),
        ));
    }
    if name == Some(GPU_MEM) && files > 0 && count(line) != files {
        let fix = format!(
            "write Name=gpu_mem Count={} once, with the node's total; it takes its files from the gpu lines",
            count(line)
        );
        return Some((
            "gpu_mem has a File, with which Slurm takes Count for a number of files".to_owned(),
            fix,
        ));
    }
    if line.get("File").is_some() && line.get("MultipleFiles").is_some() {
        return Some((
            "the line has both File and MultipleFiles".to_owned(),
            "keep one of them".to_owned(),
        ));
    }
    let divides_files = matches!(name, Some("shard" | "mps"));
    (files > 0 && count(line) != files && !divides_files).then(|| {
        (
            format!(
                "Count={} does not match the {files} device(s) on the line",
                count(line)
            ),
            "leave Count out".to_owned(),
        )
    })
}
