//! New lines for a node of this host whose config does not fit its cards.

use std::collections::HashSet;

use super::describe::{self, Described, Description};
use super::examine::{Host, listed_files};
use super::file::Line;
use super::gres_line::{self, is_for};
use super::nodes::{IndexedNode, NodeIndex};
use crate::GPU;
use crate::node::hardware::Hardware;
use crate::placement::node_gres::{CardSize, Unknown, card_sizes, offered, offers_gpu_mem};

/// The cards are those of its driver, or with no driver those in gres.conf that exist. `None` if
/// there are none, or their sizes cannot be known.
pub fn describe_node(
    index: &NodeIndex,
    node: &IndexedNode,
    host: &impl Host,
) -> Option<Description> {
    let (node_line, lines) = (index.line_of(node), index.gres_lines_of(node));
    let (gres, topology) = (node_line.gres(), node_line.topology());
    let hardware = host.survey(&listed_files(&lines), true, topology).ok()?;
    let site_types = describe::types_in(gres);
    let mut gpus = match hardware
        .inventory
        .as_ref()
        .filter(|inventory| !inventory.0.is_empty())
    {
        Some(inventory) => describe::from_inventory(inventory, topology, 0, &site_types).ok()?,
        None => listed_gpus(&lines, &hardware, &site_types, gres),
    };
    for gpu in &mut gpus {
        if !offers_gpu_mem(gres) {
            gpu.mib = 0;
        } else if gpu.mib == 0 {
            return None;
        }
    }
    (!gpus.is_empty()).then(|| describe::lines(&node.name, &gpus))
}

/// Each device of the lines that exists, once, with the size that `Gres=` gives a card of its type.
fn listed_gpus(
    lines: &[&Line],
    hardware: &Hardware,
    site_types: &[&str],
    gres: &str,
) -> Vec<Described> {
    let (mut gpus, mut seen) = (Vec::new(), HashSet::new());
    for line in lines.iter().filter(|line| is_for(line, GPU)) {
        let gpu_type = match (line.get("Type"), site_types) {
            (_, []) => None,
            (None, [only]) => Some(only),
            (written, _) => {
                let is_written = |name: &&&str| {
                    written.is_some_and(|written| written.eq_ignore_ascii_case(name))
                };
                // slurm.conf does not offer a card of any other type, and says nothing of its size.
                let Some(name) = site_types.iter().find(is_written) else {
                    continue;
                };
                Some(name)
            }
        };
        for files in gres_line::devices(line) {
            if files.iter().all(|file| hardware.file(file).is_ok()) && seen.insert(files.clone()) {
                gpus.push(Described {
                    gpu_type: gpu_type.map(|&name| name.to_owned()),
                    files,
                    cores: line.get_or_synonym("Cores").map(String::from),
                    links: None,
                    mib: card_mib(gres, gpu_type.copied()),
                });
            }
        }
    }
    gpus
}

/// What `Gres=` gives each card of a type, or 0 if it does not say.
fn card_mib(gres: &str, gpu_type: Option<&str>) -> u64 {
    let sizes = card_sizes(gres, Unknown::AssumeEqual);
    let is_of_type = |size: &&CardSize| gpu_type.is_some() && size.gpu_type == gpu_type;
    match (sizes.iter().find(is_of_type), &sizes[..]) {
        (Some(size), _) => size.mib,
        (None, [size]) if offered(gres, GPU).count() == 1 => size.mib,
        _ => 0,
    }
}
