//! Slurm's config files, read as Slurm reads them, with the place of every line.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use gpu_mem_model::{Refusal, config::syntax, hostlist};

use crate::installation::short_host_name;

const DEEPEST_INCLUDE: usize = 16;
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    /// 0 for the file as a whole.
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(formatter, "{}", self.file.display()),
            line => write!(formatter, "{}:{line}", self.file.display()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Line {
    pub place: Place,
    pub pairs: Vec<(String, String)>,
}

impl Line {
    /// Keys have any letter case, and the last of a name counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs
            .iter()
            .rfind(|(other, _)| other.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.as_str())
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.parse().ok()
    }

    /// The names in a value such as `n[1-4]`.
    pub fn names(&self, key: &str) -> Vec<String> {
        self.get(key)
            .and_then(|list| hostlist::expand(list).ok())
            .unwrap_or_default()
    }
}

pub struct ConfigFile {
    pub path: PathBuf,
    pub lines: Vec<Line>,
    pub errors: Vec<(Place, Refusal)>,
}

/// `SLURM_CONF`, the usual places, or what the controller has sent to a configless node.
pub fn slurm_conf_path() -> PathBuf {
    let usual = [
        "/etc/slurm",
        "/etc/slurm-llnl",
        "/usr/local/etc",
        "/run/slurm/conf",
    ]
    .map(|folder| Path::new(folder).join("slurm.conf"));
    let found = usual.iter().find(|path| path.exists()).unwrap_or(&usual[0]);
    env::var_os("SLURM_CONF").map_or(found.clone(), PathBuf::from)
}

impl ConfigFile {
    pub fn read(path: &Path) -> Self {
        let mut config = Self {
            path: path.to_owned(),
            lines: Vec::new(),
            errors: Vec::new(),
        };
        config.include(path, config.whole(), 0);
        config
    }

    /// Another of Slurm's files, which need not exist.
    pub fn read_beside(&self, name: &str) -> Self {
        let mut config = Self::read(&self.path.with_file_name(name));
        config
            .errors
            .retain(|_| self.path.with_file_name(name).exists());
        config
    }

    pub fn whole(&self) -> Place {
        Place {
            file: self.path.clone(),
            line: 0,
        }
    }

    fn include(&mut self, path: &Path, from: Place, depth: usize) {
        let text = match fs::metadata(path) {
            Ok(found) if !found.is_file() || found.len() > LARGEST_FILE => {
                Err("it is not a text file of at most 64 MiB".to_owned())
            }
            _ if depth > DEEPEST_INCLUDE => Err("it includes itself".to_owned()),
            _ => fs::read(path).map_err(|error| error.to_string()),
        };
        let fix = if depth == 0 {
            "create it, or set SLURM_CONF to where slurm.conf is"
        } else {
            "mend the Include line"
        };
        let text = match text {
            Ok(text) => text,
            Err(why) => {
                return self.errors.push((
                    from,
                    Refusal(format!("cannot read {}: {why}; {fix}", path.display())),
                ));
            }
        };
        for (line, text) in syntax::logical_lines(&String::from_utf8_lossy(&text)) {
            let place = Place {
                file: path.to_owned(),
                line,
            };
            if let Some(name) = syntax::included_file(&text) {
                let cluster = self.value("ClusterName").unwrap_or_default().to_lowercase();
                let errors = self.errors.len();
                self.include(
                    &self
                        .path
                        .with_file_name("")
                        .join(name.replace("%c", &cluster)),
                    place,
                    depth + 1,
                );
                // A loop of includes would branch at each of them.
                if depth > 0 && self.errors.len() > errors {
                    return;
                }
                continue;
            }
            match syntax::pairs(&text) {
                Ok(pairs) => {
                    let pairs = pairs
                        .into_iter()
                        .map(|(key, value)| (key.to_owned(), value.to_owned()))
                        .collect();
                    self.lines.push(Line { place, pairs });
                }
                Err(refusal) => self.errors.push((place, refusal)),
            }
        }
    }

    /// The line that sets a cluster-wide key. A partition's line has keys of its own.
    pub fn setting(&self, key: &str) -> Option<&Line> {
        let is_own =
            |line: &&Line| line.get("PartitionName").is_none() && line.get("NodeName").is_none();
        self.lines
            .iter()
            .filter(is_own)
            .rfind(|line| line.get(key).is_some())
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.setting(key)?.get(key)
    }

    pub fn place_of(&self, key: &str) -> Place {
        self.setting(key)
            .map_or(self.whole(), |line| line.place.clone())
    }

    pub fn lists(&self, key: &str, item: &str) -> bool {
        self.value(key).is_some_and(|list| {
            list.split(',')
                .any(|other| other.eq_ignore_ascii_case(item))
        })
    }

    /// slurm.conf's node lines, each with what it takes from `NodeName=DEFAULT`.
    pub fn node_lines(&self) -> Vec<Line> {
        let (mut defaults, mut nodes) = (Vec::new(), Vec::new());
        for line in self
            .lines
            .iter()
            .filter(|line| line.pairs[0].0.eq_ignore_ascii_case("NodeName"))
        {
            let pairs = [&defaults[..], &line.pairs].concat();
            match line.pairs[0].1.eq_ignore_ascii_case("DEFAULT") {
                true => defaults = pairs,
                false => nodes.push(Line {
                    place: line.place.clone(),
                    pairs,
                }),
            }
        }
        nodes
    }

    /// The nodes that run on this host: `SLURMD_NODENAME`, or as slurmd finds its own name.
    pub fn own_nodes(&self) -> Vec<String> {
        if let Ok(name) = env::var("SLURMD_NODENAME") {
            return vec![name];
        }
        let lines = self.node_lines();
        let on_host = |host: &str| -> Vec<String> {
            let of_line = |line: &Line| {
                let (names, hosts) = (line.names("NodeName"), line.names("NodeHostname"));
                let host_of = |at: usize, name: &String| {
                    hosts.get(at).or(hosts.first()).unwrap_or(name).clone()
                };
                let named = names
                    .iter()
                    .enumerate()
                    .filter(|(at, name)| host_of(*at, name).split('.').next() == Some(host));
                named.map(|(_, name)| name.clone()).collect::<Vec<_>>()
            };
            lines.iter().flat_map(of_line).collect()
        };
        Some(on_host(&short_host_name()))
            .filter(|names| !names.is_empty())
            .unwrap_or_else(|| on_host("localhost"))
    }

    /// A dynamic node is in no file, and goes by its host's name.
    pub fn own_node(&self) -> String {
        self.own_nodes()
            .into_iter()
            .next()
            .unwrap_or_else(short_host_name)
    }
}
