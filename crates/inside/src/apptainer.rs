//! What Apptainer and Singularity must be told, in their variables, to carry a share into a container.
//!
//! This is worked out as the runtime starts, and not with the job. By then a script or `module load`
//! has set its own binds, which would have replaced ours. And it is known whether the command can take
//! binds at all: `build` and `--writable` fail for one whose destination the image lacks.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::index::ROOT;
use crate::job::{Job, LD_PRELOAD, Lookup, covers_preload};

const STARTS_A_CONTAINER: [&str; 5] = ["exec", "run", "shell", "test", "instance"];
/// Where both runtimes put the files that `CONTAINLIBS` lists, in any image.
const LIBRARY_FOLDER: &str = "/.singularity.d/libs";

/// Variables to set, or with `None` to unset.
pub type Changes = Vec<(String, Option<String>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// It is often installed as `singularity` too, and also reads that one's variables.
    Apptainer,
    Singularity,
}

struct Settings<'a> {
    runtime: Runtime,
    own: Lookup<'a>,
    changes: Changes,
}

impl Settings<'_> {
    /// `key` follows the runtime's name, as in `_BINDPATH` and `ENV_PATH`.
    fn get(&self, key: &str) -> Option<String> {
        let preferred = match self.runtime {
            Runtime::Apptainer => (self.own)(&format!("APPTAINER{key}")),
            Runtime::Singularity => None,
        };
        preferred.or_else(|| (self.own)(&format!("SINGULARITY{key}")))
    }

    fn set(&mut self, key: &str, value: String) {
        let old_name = format!("SINGULARITY{key}");
        if self.runtime == Runtime::Singularity {
            return self.changes.push((old_name, Some(value)));
        }
        // Apptainer would warn that the two differ.
        self.changes.push((old_name, None));
        self.changes.push((format!("APPTAINER{key}"), Some(value)));
    }

    fn add_to_list(&mut self, key: &str, separator: &str, items: &[String]) {
        let old = self.get(key).unwrap_or_default();
        let mut list: Vec<_> = old.split(separator).collect();
        list.retain(|item| !item.trim().is_empty());
        let length = list.len();
        for item in items {
            if !list.contains(&item.as_str()) {
                list.push(item);
            }
        }
        if list.len() > length {
            self.set(key, list.join(separator));
        }
    }

    fn is_on(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default();
        ["1", "t", "true"].contains(&value.to_ascii_lowercase().as_str())
    }
}

/// The options between the subcommand and the image, with their values. `None` if the command starts no container.
///
/// Only the runtime knows which options take a value, so a word after an option is passed over as one
/// unless it looks like an image.
fn container_options<'a>(arguments: &[&'a str]) -> Option<Vec<&'a str>> {
    let mut words = arguments.iter().copied();
    let subcommand = loop {
        match words.next()? {
            "-c" | "--config" => _ = words.next(),
            word if word.starts_with('-') => {}
            word => break word,
        }
    };
    if !STARTS_A_CONTAINER.contains(&subcommand) {
        return None;
    }
    if subcommand == "instance" && !matches!(words.next(), Some("start" | "run")) {
        return None;
    }
    let (mut options, mut may_be_value) = (Vec::new(), false);
    for word in words {
        let is_option = word.starts_with('-');
        if !is_option && (!may_be_value || word.ends_with(".sif") || word.contains("://")) {
            break;
        }
        options.push(word);
        may_be_value = is_option && !word.contains('=');
    }
    Some(options)
}

fn is_writable(option: &str) -> bool {
    let has_w =
        |letters: &str| letters.bytes().all(|c| c.is_ascii_alphabetic()) && letters.contains('w');
    option == "--writable" || option.strip_prefix('-').is_some_and(has_w)
}

/// It takes a bind's source for its destination too, which does no harm.
fn binds_etc(options: &[&str], settings: &Settings) -> bool {
    let variables = ["_BIND", "_BINDPATH", "_MOUNT"].map(|key| settings.get(key));
    let lists = options.iter().map(|option| option.trim_start_matches("-B"));
    let lists = lists.chain(variables.iter().flatten().map(String::as_str));
    // Our own bind is there at the second start, and in a container within a container.
    let of_user = lists
        .flat_map(|list| list.split(','))
        .filter(|bind| !bind.starts_with(ROOT));
    of_user
        .flat_map(|bind| bind.split([':', '=']))
        .any(|path| covers_preload(path.trim()))
}

/// `arguments` follow the program's name. Once the changes are made, there are none left to make.
pub fn changes(runtime: Runtime, arguments: &[&str], job: &Job, own: Lookup) -> Changes {
    let Some(options) = container_options(arguments) else {
        return Vec::new();
    };
    let mut settings = Settings {
        runtime,
        own,
        changes: Vec::new(),
    };
    // NVIDIA's own tool gives the container only the cards in NVIDIA_VISIBLE_DEVICES.
    let may_lack_cards = options.contains(&"--nvccli") || settings.is_on("_NVCCLI");
    for (name, value) in job.for_container(own, may_lack_cards) {
        let key = format!("ENV_{name}");
        if settings.get(&key).is_none() {
            settings.set(&key, value);
        }
    }
    let Some(guard) = job.guard() else {
        return settings.changes;
    };
    if options.iter().any(|option| is_writable(option)) || settings.is_on("_WRITABLE") {
        // The ledger cannot come this way, as these files are read-only.
        let name = guard.rsplit('/').next().unwrap_or(guard);
        settings.add_to_list("_CONTAINLIBS", ",", &[guard.into()]);
        let inside = format!("{LIBRARY_FOLDER}/{name}");
        settings.add_to_list(&format!("ENV_{LD_PRELOAD}"), ":", &[inside]);
    } else {
        let (mut binds, binds_etc) = (Vec::new(), binds_etc(&options, &settings));
        if binds_etc {
            settings.add_to_list(&format!("ENV_{LD_PRELOAD}"), ":", &[guard.into()]);
        }
        for mount in job.mounts(binds_etc) {
            let mode = if mount.is_folder { "rw" } else { "ro" };
            binds.push(format!("{}:{}:{mode}", mount.source, mount.destination));
        }
        settings.add_to_list("_BINDPATH", ",", &binds);
    }
    settings.changes
}
