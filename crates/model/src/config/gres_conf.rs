//! What Slurm does with a node's lines before any plugin runs: it refuses some, and merges the rest
//! with `Gres=`. slurmd's own code does this for the plugins, and this module for `sgpumem`.

use super::file::Line;
use super::nodes::NodeLine;
use super::syntax::items;
use crate::gres::{entries, entry_text, parse_count};
use crate::node::cards::Vendors;
use crate::node::config::{Count, Detection, Flags, Gpu, NodeConfig};
use crate::placement::node_gres::offered;
use crate::version::SlurmVersion;
use crate::{
    Change, Error, GPU, GPU_MEM, MOST_GPUS, OTHER_SHARED_GRES, Result, error, hostlist, quoted,
    refuse,
};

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
const DETECTORS: [&str; 6] = ["full", "nvml", "rsmi", "oneapi", "nrt", "nvidia"];
/// The flags that name a vendor, or none.
const VENDOR_FLAGS: [&str; 5] = [
    "nvidia_gpu_env",
    "amd_gpu_env",
    "intel_gpu_env",
    "opencl_env",
    "no_gpu_env",
];
const OTHER_FLAGS: [&str; 4] = ["countonly", "one_sharing", "explicit", "env_uuid"];

pub struct Merged {
    pub config: NodeConfig,
    pub warnings: Vec<Error>,
}

/// A line of gres.conf that has a `Name`.
struct Record<'a> {
    line: &'a Line,
    name: String,
    /// The files of each device.
    devices: Vec<Vec<String>>,
    count: u64,
    flags: Flags,
}

/// Refuses a line that stops slurmd on every node, whichever nodes it is for.
pub fn check_keys(line: &Line) -> Result {
    let is_known = |key: &str| KEYS.iter().any(|known| known.eq_ignore_ascii_case(key));
    if let Some((key, _)) = line.pairs.iter().find(|(key, _)| !is_known(key)) {
        let (key, keys) = (quoted(key), KEYS.join(", "));
        refuse!(Syntax, "gres.conf has no key {key}", "use one of {keys}");
    }
    let first_key = line
        .pairs
        .iter()
        .find(|(key, _)| !key.eq_ignore_ascii_case("AutoDetect"));
    if first_key.is_some_and(|(key, _)| {
        !key.eq_ignore_ascii_case("Name") && !key.eq_ignore_ascii_case("NodeName")
    }) {
        refuse!(
            Syntax,
            "the line does not start with Name= or NodeName=",
            "put that key first, as in Name=gpu"
        );
    }
    Ok(())
}

/// The files of each device on a line.
pub fn devices(line: &Line) -> Vec<Vec<String>> {
    let expand = |list| hostlist::expand(list).unwrap_or_default();
    match (line.get("MultipleFiles"), line.get_or_synonym("File")) {
        (Some(list), _) => vec![expand(list)],
        (None, Some(list)) => expand(list).into_iter().map(|file| vec![file]).collect(),
        (None, None) => Vec::new(),
    }
}

pub fn is_for(line: &Line, name: &str) -> bool {
    line.get("Name")
        .is_some_and(|own| own.eq_ignore_ascii_case(name))
}

/// Slurm looks for each flag anywhere in the value.
fn has_flag(line: &Line, flag: &str) -> bool {
    line.get("Flags")
        .is_some_and(|flags| flags.to_ascii_lowercase().contains(flag))
}

/// With this flag slurmd does not load the plugin, so nothing of ours could refuse it there.
pub fn check_plugin_is_loaded(line: &Line) -> Result {
    if is_for(line, GPU_MEM) && has_flag(line, "countonly") {
        let error = error!(
            NodeLines,
            "with Flags=CountOnly slurmd does not load gres_gpu_mem.so, so the controller keeps shares off the node",
            "remove CountOnly from the gpu_mem line",
            Change::RemoveItem("Flags", "CountOnly")
        );
        return Err(error.at(&line.place));
    }
    Ok(())
}

/// `lines` are the node's, in the order of the file.
pub fn merge(node: &NodeLine, lines: &[&Line], slurm: SlurmVersion) -> Result<Merged> {
    let mut warnings = Vec::new();
    let detection = detection(lines, &mut warnings)?;
    let mut records = Vec::new();
    for line in lines {
        if let Some(name) = line.get("Name") {
            records.push(Record::parse(line, name).map_err(|error| error.at(&line.place))?);
        }
    }
    apply_flags(&mut records, slurm)?;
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
            .extend((0..part.count as usize).map(|device| part.gpu(device)));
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

impl<'a> Record<'a> {
    fn parse(line: &'a Line, name: &str) -> Result<Self> {
        let (name, devices) = (name.to_ascii_lowercase(), devices(line));
        let files = devices.len() as u64;
        let count = match line.get("Count") {
            None => files.max(1),
            Some(text) => parse_count(text).ok_or_else(|| {
                let change = Change::RemoveKey("Count".to_owned());
                error!(
                    NodeLines,
                    "Count={text} is not a whole number",
                    "write a plain number; for gpu_mem it is MiB",
                    change
                )
            })?,
        };
        if name == GPU_MEM && files > 0 {
            refuse!(
                NodeLines,
                "gpu_mem has a File, with which Slurm takes Count for a number of files",
                "remove the line, or write Name=gpu_mem once with the node's total as its Count; it takes its files from the gpu lines",
                Change::RemoveLine
            );
        }
        if line.get("MultipleFiles").is_some() {
            if line.get_or_synonym("File").is_some() {
                let change = Change::RemoveKey("File".to_owned());
                refuse!(
                    NodeLines,
                    "the line has both File and MultipleFiles",
                    "keep one of them",
                    change
                );
            }
            if devices[0].len() < 2 {
                refuse!(
                    NodeLines,
                    "MultipleFiles names only one file",
                    "write File=",
                    Change::DescribeCards
                );
            }
        }
        if files > 0 && count != files && !OTHER_SHARED_GRES.contains(&name.as_str()) {
            let change = Change::RemoveKey("Count".to_owned());
            refuse!(
                NodeLines,
                "Count={count} does not match the {files} device(s) on the line",
                "leave Count out",
                change
            );
        }
        Ok(Self {
            line,
            name,
            devices,
            count,
            flags: Flags::default(),
        })
    }
}

/// A line with no `Flags` takes those of the lines before it, and one with others is refused.
fn apply_flags(records: &mut [Record], slurm: SlurmVersion) -> Result {
    // Slurm remembers one set of flags, for the GRES that it last saw any for.
    let mut previous: Option<(String, Vec<&str>, Option<&Line>)> = None;
    for record in records {
        let line = record.line;
        let written = |flags: &[&'static str]| -> Vec<&str> {
            flags
                .iter()
                .copied()
                .filter(|flag| has_flag(line, flag))
                .collect()
        };
        let mut flags = written(&VENDOR_FLAGS);
        if flags.len() > 1 && flags.contains(&"no_gpu_env") {
            let change = Change::RemoveItem("Flags", "no_gpu_env");
            return Err(error!(
                NodeLines,
                "Flags has no_gpu_env beside a vendor's flag", "keep one of them", change
            )
            .at(&line.place));
        }
        let sets_vendors =
            !flags.is_empty() || line.get("Flags").is_some() && slurm.any_flag_drops_vendors();
        if slurm.compares_all_flags() {
            flags.extend(written(&OTHER_FLAGS));
        }
        let earlier = previous
            .as_ref()
            .filter(|(name, _, _)| *name == record.name);
        let mut is_default = false;
        match earlier {
            Some((_, earlier_flags, earlier_line)) if sets_vendors && *earlier_flags != flags => {
                let change = match earlier_line.and_then(|line| line.get("Flags")) {
                    Some(value) => Change::SetKey("Flags", value.to_owned()),
                    None => Change::RemoveKey("Flags".to_owned()),
                };
                let name = &record.name;
                let error = error!(
                    NodeLines,
                    "an earlier line for {name} has other Flags",
                    "give the node's {name} lines the same Flags",
                    change
                );
                return Err(error.at(&line.place));
            }
            _ if sets_vendors => previous = Some((record.name.clone(), flags.clone(), Some(line))),
            Some((_, earlier_flags, earlier_line))
                if line.get("Flags").is_none() && !earlier_flags.is_empty() =>
            {
                (flags, is_default) = (earlier_flags.clone(), earlier_line.is_none());
            }
            _ if record.name == GPU => {
                flags = VENDOR_FLAGS[..4].to_vec();
                is_default = true;
                // Later releases count the mark of a default among the flags that they compare.
                flags.extend(slurm.compares_all_flags().then_some("default"));
                previous = Some((record.name.clone(), flags.clone(), None));
            }
            _ => {}
        }
        record.flags = Flags {
            vendors: Vendors {
                nvidia: flags.contains(&"nvidia_gpu_env"),
                amd: flags.contains(&"amd_gpu_env"),
                intel: flags.contains(&"intel_gpu_env"),
                opencl: flags.contains(&"opencl_env"),
            },
            vendors_are_default: is_default,
            count_only: has_flag(line, "countonly"),
            env_uuid: has_flag(line, "env_uuid") || flags.contains(&"env_uuid"),
            others: 0,
        };
    }
    Ok(())
}

/// The lines of one GRES must all have files or none, and all a type or none.
fn check_records_are_alike(records: &[Record]) -> Result {
    let mut first_of_name = std::collections::HashMap::new();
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
    let warning = error!(
        NodeLines,
        "gres.conf gives the node {name} and its Gres= does not, so Slurm ignores it",
        "add {name}:{count} to its Gres="
    );
    Some(warning.at(&node.line.place))
}

/// The part of a `Gres=` count that one line serves, or that no line does.
struct Part<'a> {
    record: Option<&'a Record<'a>>,
    gres_type: Option<&'a str>,
    count: u64,
}

impl Part<'_> {
    fn gpu(&self, device: usize) -> Gpu {
        let gpu_type = self.gres_type.map(String::from);
        let Some(record) = self.record else {
            let flags = Flags {
                vendors: Vendors::ALL,
                vendors_are_default: true,
                ..Flags::default()
            };
            return Gpu {
                gpu_type,
                flags,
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
            place: Some(record.line.place.clone()),
            ..Gpu::default()
        }
    }
}

/// Slurm drops any other value. The -1 marks the GPU's own place.
fn are_valid_links(links: &str) -> bool {
    let is_valid = |link: &str| {
        link.parse::<i32>()
            .is_ok_and(|link| (-2..=1023).contains(&link))
    };
    items(links).all(is_valid) && items(links).filter(|link| *link == "-1").count() == 1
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
