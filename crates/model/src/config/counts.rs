//! The `gpu_mem` counts for the GPUs that a node's lines list already, under the types that they have.

use super::describe::{less_reserve, types_in};
use super::examine::{Host, listed_files};
use super::gres_conf;
use super::nodes::{IndexedNode, NodeIndex};
use crate::node::config::{Detection, NodeConfig};
use crate::node::resolve;
use crate::placement::node_gres::gpu_count;
use crate::{Change, Error, Result, error, quoted, refuse};

/// MiB by type of GPU. `None` stands for all of a node's GPUs.
pub type ByType = Vec<(Option<String>, u64)>;

/// Each type in a `Gres=` value once, or `None` if its GPUs have none.
fn types(gres: &str) -> Vec<Option<&str>> {
    let mut types = Vec::new();
    for gpu_type in types_in(gres).into_iter().map(Some) {
        if !types.contains(&gpu_type) {
            types.push(gpu_type);
        }
    }
    if types.is_empty() { vec![None] } else { types }
}

fn size_options(gres: &str) -> String {
    let option = |gpu_type: Option<&str>| match gpu_type {
        Some(name) => format!("--size {name}=SIZE"),
        None => "--size SIZE".to_owned(),
    };
    Vec::from_iter(types(gres).into_iter().map(option)).join(" ")
}

/// From the size of one card of each type, as an administrator gives them.
pub fn from_sizes(gres: &str, sizes: &ByType, reserve: u64) -> Result<ByType> {
    let (types, options) = (types(gres), size_options(gres));
    let is_same =
        |given: &str, own: Option<&str>| own.is_some_and(|own| own.eq_ignore_ascii_case(given));
    for given in sizes.iter().filter_map(|(given, _)| given.as_deref()) {
        if !types.iter().any(|own| is_same(given, *own)) {
            let given = quoted(given);
            refuse!(
                Request,
                "the node's Gres= has no GPU of type {given}",
                "give {options}"
            );
        }
    }
    let mut counts = Vec::new();
    for &gpu_type in &types {
        // One size for several types is more likely a slip than equal cards.
        let fits = |(given, _): &&(Option<String>, u64)| match given {
            Some(given) => is_same(given, gpu_type),
            None => types.len() == 1,
        };
        let Some(&(_, mib)) = sizes.iter().rfind(fits) else {
            refuse!(
                Request,
                "each type of GPU on the node needs its own size",
                "give {options}"
            );
        };
        let total = less_reserve(mib, reserve)?.saturating_mul(gpu_count(gres, gpu_type));
        counts.push((gpu_type.map(String::from), total));
    }
    Ok(counts)
}

/// From what this host's driver says of each listed GPU.
pub fn from_driver(
    index: &NodeIndex,
    node: &IndexedNode,
    reserve: u64,
    host: &impl Host,
) -> Result<ByType> {
    let (node_line, lines) = (index.line_of(node), index.gres_lines_of(node));
    let gres = node_line.gres();
    let listed = gres_conf::merge(node_line, &lines, host.site().slurm)?.config;
    let hardware = host.survey(&listed_files(&lines), true, listed.topology)?;
    if hardware.inventory.is_none() {
        return Err(sizes_are_unknown(gres));
    }
    let whole_gpus = NodeConfig {
        counts: Vec::new(),
        // Slurm's other detectors find the same cards.
        detection: match listed.detection {
            Detection::Off => Detection::Off,
            _ => Detection::ByDriver,
        },
        ..listed
    };
    let resolved = resolve(host.site(), &whole_gpus, Some(&hardware));
    let gpus = resolved.map_err(pointing_to_anew)?.gpus;
    let mut counts = Vec::new();
    for gpu_type in types(gres) {
        let mut total = 0;
        for gpu in &gpus {
            if gpu_type.is_none() || gpu.gpu_type.as_deref() == gpu_type {
                let device = hardware.identify(gpu)?;
                let device = device.ok_or_else(|| sizes_are_unknown(gres))?;
                device.require_countable()?;
                total += less_reserve(device.usable_mib(), reserve)?;
            }
        }
        counts.push((gpu_type.map(String::from), total));
    }
    Ok(counts)
}

fn sizes_are_unknown(gres: &str) -> Error {
    let options = size_options(gres);
    error!(
        Request,
        "no NVIDIA or AMD driver on this host tells the memory of the node's GPUs",
        "run this on the node, or give the memory of one card with {options}, where SIZE is such as 80G"
    )
}

/// New lines for the cards can cost running jobs, so `sgpumem config` prints them only when asked.
pub fn pointing_to_anew(mut error: Error) -> Error {
    if error.change.as_deref() == Some(&Change::DescribeCards) {
        error.fix =
            "mend that, or run `sgpumem config --anew` for new lines that describe the cards"
                .to_owned();
    }
    error
}
