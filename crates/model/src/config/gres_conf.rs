//! What Slurm does with a node's lines before any plugin runs: it refuses some, and merges the rest
//! with `Gres=`. slurmd's own code does this for the plugins, and this module for `sgpumem`.

use std::collections::HashMap;

use super::file::Line;
use super::gres_flags::FlagReader;
use super::gres_line::{Record, are_valid_links, check_plugin_is_loaded};
use super::nodes::NodeLine;
use crate::gres::{entries, entry_text};
use crate::node::cards::Vendors;
use crate::node::config::{Count, Detection, Flags, Gpu, NodeConfig};
use crate::placement::node_gres::offered;
use crate::version::SlurmVersion;
use crate::{Change, Error, GPU, GPU_MEM, MOST_GPUS, Result, error, quoted, refuse};

const DETECTORS: [&str; 6] = ["full", "nvml", "rsmi", "oneapi", "nrt", "nvidia"];

pub struct Merged {
    pub config: NodeConfig,
    pub warnings: Vec<Error>,
}

/// `lines` are the node's, in the order of the file.
pub fn merge(node: &NodeLine, lines: &[&Line], slurm: SlurmVersion) -> Result<Merged> {
    check_letter_case(node.gres())?;
    let mut warnings = Vec::new();
    let detection = detection(lines, &mut warnings)?;
    let (mut records, mut flags) = (Vec::new(), FlagReader::new(slurm));
    for line in lines {
        if let Some(name) = line.get("Name") {
            records.push(
                Record::parse(line, name, &mut flags).map_err(|error| error.at(&line.place))?,
            );
        }
    }
    // Slurm parses the lines in their order, and then takes those for every node first.
    records.sort_by_key(|record| record.line.starts_with("NodeName"));
    check_records_are_alike(&records)?;
    warnings.extend(records.iter().filter_map(|record| unoffered(record, node)));

    let mut config = NodeConfig {
        gres: node.gres().to_owned(),
        topology: node.topology(),
        is_cloud: node.is_cloud(),
        detection,
        ..NodeConfig::default()
    };
    let unlisted_flags = flags_of_unlisted_gpus(&records, slurm);
    for part in parts(node, GPU, &records, &mut warnings)? {
        if config.gpus.len() as u64 + part.count.min(MOST_GPUS + 1) > MOST_GPUS {
            refuse!(
                TooLarge,
                "the node has more than {MOST_GPUS} GPUs",
                "mend the count of gpu in its Gres="
            );
        }
        config
            .gpus
            .extend((0..part.count as usize).map(|device| part.gpu(device, unlisted_flags)));
    }
    for part in parts(node, GPU_MEM, &records, &mut warnings)? {
        if let Some(record) = part.record {
            check_plugin_is_loaded(record.line)?;
        }
        config.counts.push(Count {
            gpu_type: part.gres_type.map(String::from),
            mib: part.count,
            place: part.record.map(|record| record.line.place.clone()),
        });
    }
    Ok(Merged { config, warnings })
}

fn flags_of_unlisted_gpus(records: &[Record], slurm: SlurmVersion) -> Flags {
    let listed = records
        .iter()
        .filter(|record| record.name == GPU)
        .map(|record| record.flags);
    let mut written =
        listed.filter(|flags| !flags.vendors_are_default && flags.vendors != Vendors::default());
    let default = Flags {
        vendors: Vendors::ALL,
        vendors_are_default: true,
        ..Flags::default()
    };
    written
        .next()
        .filter(|_| slurm.unlisted_gpus_take_flags())
        .unwrap_or(default)
}

/// Slurm passes over an entry whose name is not exactly that in `GresTypes`.
fn check_letter_case(gres: &str) -> Result {
    for name in [GPU, GPU_MEM] {
        if let Some(entry) = entries(gres).find(|entry| entry.is(name) && entry.name != name) {
            let right = gres.replace(entry.text, &entry.text.replacen(entry.name, name, 1));
            let written = entry.name;
            refuse!(
                NodeLines,
                "Slurm does not take {written} in Gres= for {name}",
                "write it in lower case",
                Change::SetKey("Gres", right)
            );
        }
    }
    Ok(())
}

/// A value on a line with `NodeName` counts above the file's own.
fn detection(lines: &[&Line], warnings: &mut Vec<Error>) -> Result<Detection> {
    let (mut for_all, mut for_node) = (None, None);
    for line in lines {
        let Some(value) = line.get("AutoDetect").map(str::to_ascii_lowercase) else {
            continue;
        };
        let detector = DETECTORS.into_iter().find(|known| value.contains(known));
        let Some(detector) = detector.or((value == "off").then_some("off")) else {
            let value = quoted(&value);
            let warning = error!(
                NodeLines,
                "Slurm ignores AutoDetect={value}", "write AutoDetect=nvml, or AutoDetect=off"
            );
            warnings.push(warning.at(&line.place));
            continue;
        };
        if line.starts_with("AutoDetect") {
            for_all = Some(detector);
        } else if line.starts_with("NodeName") && *for_node.get_or_insert(detector) != detector {
            let error = error!(
                NodeLines,
                "an earlier line gives the node another AutoDetect",
                "keep one of them",
                Change::RemoveKey("AutoDetect".to_owned())
            );
            return Err(error.at(&line.place));
        }
    }
    Ok(match for_node.or(for_all) {
        None | Some("off") => Detection::Off,
        Some("nvml") => Detection::ByDriver,
        Some(_) => Detection::Unknown,
    })
}

/// The lines of one GRES must all have files or none, and all a type or none.
fn check_records_are_alike(records: &[Record]) -> Result {
    let mut first_of_name = HashMap::new();
    for record in records {
        let shape = (
            !record.devices.is_empty(),
            record.line.get("Type").is_some(),
        );
        let Some(first_shape) = first_of_name.insert(&record.name, shape) else {
            continue;
        };
        let name = &record.name;
        let error = if first_shape == (false, false) && shape == first_shape {
            error!(
                NodeLines,
                "{name} is counted more than once", "keep one line for it"
            )
        } else if shape.0 != first_shape.0 {
            error!(
                NodeLines,
                "some of the node's {name} lines have a File and some have none",
                "give one to all of them"
            )
        } else if shape.1 != first_shape.1 {
            error!(
                NodeLines,
                "some of the node's {name} lines have a Type and some have none",
                "give one to all of them, or to none"
            )
        } else {
            continue;
        };
        let error = match name.as_str() {
            GPU => error.mended_by(Change::DescribeCards),
            GPU_MEM => error.mended_by(Change::RemoveLine),
            _ => error,
        };
        return Err(error.at(&record.line.place));
    }
    Ok(())
}

/// A line for all nodes is expected to be of no use to some.
fn unoffered(record: &Record, node: &NodeLine) -> Option<Error> {
    let is_meant_for_it = record.line.get("NodeName").is_some() || node.gres().is_empty();
    if !is_meant_for_it || entries(node.gres()).any(|entry| entry.is(&record.name)) {
        return None;
    }
    let (name, count) = (&record.name, record.count);
    Some(error!(
        NodeLines,
        "gres.conf gives the node {name} and its Gres= does not, so Slurm ignores it",
        "add {name}:{count} to its Gres="
    ))
}

/// The part of a `Gres=` count that one line serves, or that no line does.
struct Part<'a> {
    record: Option<&'a Record<'a>>,
    gres_type: Option<&'a str>,
    count: u64,
}

impl Part<'_> {
    fn gpu(&self, device: usize, unlisted_flags: Flags) -> Gpu {
        let gpu_type = self.gres_type.map(String::from);
        let Some(record) = self.record else {
            return Gpu {
                gpu_type,
                flags: unlisted_flags,
                ..Gpu::default()
            };
        };
        let value = |key| record.line.get_or_synonym(key).map(String::from);
        Gpu {
            gpu_type,
            files: record.devices.get(device).cloned().unwrap_or_default(),
            cores: value("Cores"),
            links: value("Links").filter(|links| are_valid_links(links)),
            flags: record.flags,
            is_miscased: record.line.get("Name") != Some(GPU),
            place: Some(record.line.place.clone()),
            ..Gpu::default()
        }
    }
}

/// Each type of `Gres=` takes lines of its type until it has its count. With no type it takes any.
fn parts<'a>(
    node: &NodeLine<'a>,
    name: &str,
    records: &'a [Record],
    warnings: &mut Vec<Error>,
) -> Result<Vec<Part<'a>>> {
    let mut wanted: Vec<(Option<&str>, u64)> = Vec::new();
    for entry in offered(node.gres(), name) {
        match wanted
            .iter_mut()
            .find(|(gres_type, _)| *gres_type == entry.gres_type())
        {
            Some((_, count)) => *count = count.saturating_add(entry.count()),
            None => wanted.push((entry.gres_type(), entry.count())),
        }
        if wanted.len() > 1 && wanted.iter().any(|(gres_type, _)| gres_type.is_none()) {
            refuse!(
                NodeLines,
                "some {name} entries in the node's Gres= have a type and some have none",
                "give one to all of them, or to none",
                Change::DescribeCards
            );
        }
        if wanted.len() as u64 > MOST_GPUS {
            refuse!(
                TooLarge,
                "the node has more than {MOST_GPUS} types of {name}",
                "mend its Gres="
            );
        }
    }
    let mut left: Vec<_> = records
        .iter()
        .filter(|record| record.name == name)
        .collect();
    let mut parts = Vec::new();
    for (gres_type, promised) in wanted {
        let serves = |record: &&Record| match gres_type {
            Some(wanted) => record
                .line
                .get("Type")
                .is_some_and(|own| own.eq_ignore_ascii_case(wanted)),
            None => true,
        };
        let serving: Vec<_>;
        (serving, left) = left.into_iter().partition(serves);
        let listed = serving
            .iter()
            .fold(0, |sum: u64, record| sum.saturating_add(record.count));
        if listed > promised {
            let entry = entry_text(name, gres_type, promised);
            let warning = error!(
                NodeLines,
                "gres.conf counts {listed} where slurm.conf has {entry}, so Slurm ignores the rest",
                "give both files the same count"
            );
            warnings.push(warning.at(&serving[0].line.place));
        }
        let mut lacking = promised;
        for record in serving.into_iter().map(Some).chain([None]) {
            let count = record.map_or(lacking, |record| record.count.min(lacking));
            lacking -= count;
            if count > 0 {
                parts.push(Part {
                    record,
                    gres_type,
                    count,
                });
            }
        }
    }
    Ok(parts)
}
