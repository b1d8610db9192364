//! One line of gres.conf, read as Slurm's parser reads it.

use super::file::Line;
use super::gres_flags::{FlagReader, has_flag};
use crate::gres::parse_count;
use crate::node::config::Flags;
use crate::syntax::items;
use crate::{Change, GPU_MEM, OTHER_SHARED_GRES, Result, error, hostlist, quoted, refuse};

/// In bytes. Each of a line's GPUs gets a copy of its values.
const LONGEST_VALUE: usize = 16 * 1024;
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

/// A line of gres.conf that has a `Name`.
pub struct Record<'a> {
    pub line: &'a Line,
    pub name: String,
    /// The files of each device.
    pub devices: Vec<Vec<String>>,
    pub count: u64,
    pub flags: Flags,
}

/// Refuses a line that stops slurmd on every node, whichever nodes it is for.
pub fn check_keys(line: &Line) -> Result {
    let is_known = |key: &str| KEYS.iter().any(|known| known.eq_ignore_ascii_case(key));
    if let Some((key, _)) = line.pairs.iter().find(|(key, _)| !is_known(key)) {
        let (key, keys) = (quoted(key), KEYS.join(", "));
        refuse!(Syntax, "gres.conf has no key {key}", "use one of {keys}");
    }
    let is_too_long = |(key, value): &&(String, String)| {
        value.len() > LONGEST_VALUE && !key.eq_ignore_ascii_case("NodeName")
    };
    if let Some((key, _)) = line.pairs.iter().find(is_too_long) {
        refuse!(
            TooLarge,
            "the value of {key} is longer than {LONGEST_VALUE} bytes",
            "use ranges, or several lines"
        );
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

/// Slurm drops any other value. The -1 marks the GPU's own place.
pub fn are_valid_links(links: &str) -> bool {
    let is_valid = |link: &str| {
        link.parse::<i32>()
            .is_ok_and(|link| (-2..=1023).contains(&link))
    };
    items(links).all(is_valid) && items(links).filter(|link| *link == "-1").count() == 1
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a Line, name: &str, flags: &mut FlagReader<'a>) -> Result<Self> {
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
            flags: flags.read(line, &name)?,
            line,
            name,
            devices,
            count,
        })
    }
}
