//! Which lines of slurm.conf and gres.conf describe which node, found in one pass over each.

use std::collections::{HashMap, HashSet};

use super::file::{ConfigFile, Line};
use crate::node::cores::Topology;
use crate::{Result, hostlist, refuse};

pub const MOST_NODES: usize = 256 * 1024;
/// In bytes.
const LONGEST_GRES: usize = 8192;
/// The sum, over the lines of gres.conf, of the line's nodes times its files.
pub const MOST_NODE_FILES: usize = 4_000_000;

/// The keys of a node's line that bear on us.
const KEYS: [&str; 12] = [
    "Gres",
    "Feature",
    "Features",
    "State",
    "NodeHostname",
    "Boards",
    "Sockets",
    "SocketsPerBoard",
    "CoresPerSocket",
    "ThreadsPerCore",
    "CPUs",
    "Procs",
];

#[derive(Debug, Clone)]
pub struct SlurmFiles {
    pub slurm: ConfigFile,
    pub gres: ConfigFile,
}

/// A `NodeName` line of slurm.conf, with what it takes from `NodeName=DEFAULT`.
#[derive(Debug, Clone, Copy)]
pub struct NodeLine<'a> {
    pub line: &'a Line,
    /// For each of [`KEYS`].
    values: [Option<&'a str>; KEYS.len()],
}

impl<'a> NodeLine<'a> {
    pub fn all(slurm_conf: &'a ConfigFile) -> impl Iterator<Item = Self> {
        let mut defaults = [None; KEYS.len()];
        let lines = slurm_conf
            .lines
            .iter()
            .filter(|line| line.starts_with("NodeName"));
        lines.filter_map(move |line| {
            let values = std::array::from_fn(|at| line.get(KEYS[at]).or(defaults[at]));
            let node = Self { line, values };
            if node.node_list().eq_ignore_ascii_case("DEFAULT") {
                defaults = values;
                return None;
            }
            Some(node)
        })
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.values[KEYS.iter().position(|known| *known == key)?]
    }

    /// The value of `NodeName`.
    pub fn node_list(&self) -> &'a str {
        &self.line.pairs[0].1
    }

    pub fn gres(&self) -> &'a str {
        self.get("Gres").unwrap_or_default()
    }

    pub fn features(&self) -> &'a str {
        let list = self.get("Features").or(self.get("Feature"));
        list.unwrap_or_default()
    }

    pub fn is_cloud(&self) -> bool {
        self.get("State")
            .is_some_and(|state| state.eq_ignore_ascii_case("CLOUD"))
    }

    /// With the numbers that the line leaves out worked out as Slurm does.
    pub fn topology(&self) -> Topology {
        let number = |key| {
            self.get(key)?
                .parse::<u16>()
                .ok()
                .map(|number| u32::from(number.max(1)))
        };
        let (boards, cores_per_socket) = (
            number("Boards").unwrap_or(1),
            number("CoresPerSocket").unwrap_or(1),
        );
        let cpus_per_socket = cores_per_socket * number("ThreadsPerCore").unwrap_or(1);
        let cpus = number("CPUs")
            .or(number("Procs"))
            .filter(|cpus| cpus % cpus_per_socket == 0);
        let sockets = (number("SocketsPerBoard").map(|sockets| sockets * boards))
            .or(number("Sockets"))
            .or(cpus.map(|cpus| cpus / cpus_per_socket));
        Topology {
            sockets: sockets.unwrap_or(boards).min(u16::MAX.into()),
            cores_per_socket,
        }
    }
}

/// The nodes that run on a host, as slurmd finds its own name.
pub fn nodes_on_host(slurm_conf: &ConfigFile, host: &str) -> Vec<String> {
    let (mut on_host, mut on_localhost, mut seen) = (Vec::new(), Vec::new(), 0);
    for line in NodeLine::all(slurm_conf) {
        let names = hostlist::expand(line.node_list()).unwrap_or_default();
        let hosts =
            hostlist::expand(line.get("NodeHostname").unwrap_or_default()).unwrap_or_default();
        seen += names.len().max(hosts.len());
        if seen > MOST_NODES {
            break;
        }
        for (at, name) in names.iter().enumerate() {
            match hosts
                .get(at)
                .or(hosts.first())
                .unwrap_or(name)
                .split('.')
                .next()
            {
                Some(short) if short == host => on_host.push(name.clone()),
                Some("localhost") => on_localhost.push(name.clone()),
                _ => {}
            }
        }
    }
    if on_host.is_empty() {
        on_localhost
    } else {
        on_host
    }
}

/// Every node of slurm.conf, with its lines in gres.conf.
pub struct NodeIndex<'a> {
    pub lines: Vec<NodeLine<'a>>,
    pub nodes: Vec<IndexedNode>,
    gres_conf: &'a [Line],
    /// The positions of the gres.conf lines that have no `NodeName`, and so apply to every node.
    for_all_nodes: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct IndexedNode {
    pub name: String,
    /// Its position in [`NodeIndex::lines`].
    pub line: usize,
    /// The positions of the gres.conf lines that name it.
    pub own_gres_lines: Vec<usize>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(files: &'a SlurmFiles) -> Result<Self> {
        let lines: Vec<_> = NodeLine::all(&files.slurm).collect();
        let mut nodes = Vec::new();
        for (position, line) in lines.iter().enumerate() {
            let add = |nodes: &mut Vec<_>| {
                if line.gres().len() > LONGEST_GRES {
                    refuse!(
                        TooLarge,
                        "the node's Gres= is longer than {LONGEST_GRES} bytes",
                        "shorten it"
                    );
                }
                let names = hostlist::expand(line.node_list())?;
                if nodes.len() + names.len() > MOST_NODES {
                    refuse!(
                        TooLarge,
                        "slurm.conf has more than {MOST_NODES} nodes",
                        "mend the ranges in NodeName="
                    );
                }
                nodes.extend(names.into_iter().map(|name| IndexedNode {
                    name,
                    line: position,
                    own_gres_lines: Vec::new(),
                }));
                Ok(())
            };
            add(&mut nodes).map_err(|error| error.at(&line.line.place))?;
        }
        check_size(&files.gres, nodes.len())?;

        let by_name: HashMap<_, _> = (nodes.iter().enumerate())
            .map(|(at, node)| (node.name.clone(), at))
            .collect();
        let mut for_all_nodes = Vec::new();
        for (position, line) in files.gres.lines.iter().enumerate() {
            let Some(list) = line.get("NodeName") else {
                for_all_nodes.push(position);
                continue;
            };
            for name in hostlist::expand(list)? {
                let Some(&at) = by_name.get(&name) else {
                    continue;
                };
                // A list may name a node twice.
                if nodes[at].own_gres_lines.last() != Some(&position) {
                    nodes[at].own_gres_lines.push(position);
                }
            }
        }
        Ok(Self {
            lines,
            nodes,
            gres_conf: &files.gres.lines,
            for_all_nodes,
        })
    }

    pub fn line_of(&self, node: &IndexedNode) -> &NodeLine<'a> {
        &self.lines[node.line]
    }

    pub fn node(&self, name: &str) -> Option<&IndexedNode> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// Whether a line of gres.conf serves no node but those on this node's line of slurm.conf.
    pub fn is_only_for_line_of(&self, node: &IndexedNode, gres_line: &Line) -> bool {
        let mut others = self.nodes.iter().filter(|other| other.line != node.line);
        match gres_line.get("NodeName") {
            Some(list) => {
                let names: HashSet<_> = hostlist::expand(list).into_iter().flatten().collect();
                others.all(|other| !names.contains(&other.name))
            }
            None => others.all(|other| self.line_of(other).gres().is_empty()),
        }
    }

    /// In the order of the file.
    pub fn gres_lines_of(&self, node: &IndexedNode) -> Vec<&'a Line> {
        let mut positions = [&self.for_all_nodes[..], &node.own_gres_lines].concat();
        positions.sort();
        positions
            .into_iter()
            .map(|position| &self.gres_conf[position])
            .collect()
    }
}

/// Measures what gres.conf would expand to before any of it is expanded.
fn check_size(gres_conf: &ConfigFile, all_nodes: usize) -> Result {
    let mut total = 0;
    for line in &gres_conf.lines {
        let count = |list: Option<&str>| {
            list.map(hostlist::count)
                .transpose()
                .map_err(|error| error.at(&line.place))
        };
        let files = count(line.get_or_synonym("File"))?.max(count(line.get("MultipleFiles"))?);
        total += count(line.get("NodeName"))?.unwrap_or(all_nodes) * files.unwrap_or(1);
        if total > MOST_NODE_FILES {
            let error = crate::error!(
                TooLarge,
                "up to here, gres.conf's lines give more than {MOST_NODE_FILES} files and counts to nodes",
                "mend the ranges, and give each line the NodeName= of its own nodes"
            );
            return Err(error.at(&line.place));
        }
    }
    Ok(())
}
