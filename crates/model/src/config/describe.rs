//! The lines that describe a node's cards, in a form that Slurm's own `gres/gpu` takes too.

use crate::gres::entry_text;
use crate::node::cores::Topology;
use crate::node::inventory::{Device, Inventory};
use crate::placement::node_gres::offered;
use crate::size::SMALLEST_SHARE_MIB;
use crate::{GPU, GPU_MEM, Result, refuse};

/// One GPU to describe.
#[derive(Debug, Clone, Default)]
pub struct Described {
    pub gpu_type: Option<String>,
    pub files: Vec<String>,
    pub cores: Option<String>,
    pub links: Option<String>,
    /// 0 on a node that offers no `gpu_mem`.
    pub mib: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    /// The node's `Gres=` value.
    pub gres: String,
    pub gres_conf: Vec<String>,
}

/// The types of the GPUs in a `Gres=` value.
pub fn types_in(gres: &str) -> Vec<&str> {
    let gpus = offered(gres, GPU);
    gpus.filter_map(|entry| entry.gres_type()).collect()
}

/// What is left of a card's memory to offer.
pub fn less_reserve(mib: u64, reserve: u64) -> Result<u64> {
    let left = mib.saturating_sub(reserve);
    if left < SMALLEST_SHARE_MIB {
        refuse!(
            Request,
            "holding back {reserve} MiB leaves {left} MiB of a card of {mib}",
            "hold back less"
        );
    }
    Ok(left)
}

/// The driver's devices, each less `reserve` MiB. A device keeps the most exact of `site_types`
/// that fits it, as jobs ask for those by name.
pub fn from_inventory(
    inventory: &Inventory,
    topology: Topology,
    reserve: u64,
    site_types: &[&str],
) -> Result<Vec<Described>> {
    let devices: Vec<_> = inventory.0.iter().collect();
    let mut gpus = Vec::new();
    for device in &devices {
        device.require_countable()?;
        let mib = less_reserve(device.usable_mib(), reserve)?;
        let knows_socket = topology.sockets > 1 && !device.sockets.is_empty();
        gpus.push(Described {
            gpu_type: Some(type_of(device, site_types).to_owned()),
            files: device.files.clone(),
            cores: knows_socket.then(|| topology.cores_near(&device.sockets)),
            links: device.links_among(&devices),
            mib,
        });
    }
    Ok(gpus)
}

fn type_of<'a>(device: &'a Device, site_types: &[&'a str]) -> &'a str {
    // A slice is also of its card's type, which must not name both.
    let names_profile = |name: &str| {
        device
            .profile
            .as_ref()
            .is_none_or(|profile| name.contains(profile))
    };
    let fitting = site_types
        .iter()
        .filter(|name| device.is_of_type(name) && names_profile(name));
    fitting
        .max_by_key(|name| name.len())
        .map_or(device.short_type(), |name| name)
}

pub fn lines(node: &str, gpus: &[Described]) -> Description {
    // Each type, in the order of its first GPU, with its number of GPUs and their MiB.
    let mut types: Vec<(Option<&str>, u64, u64)> = Vec::new();
    let mut is_grouped = true;
    for gpu in gpus {
        let gpu_type = gpu.gpu_type.as_deref();
        let at = types
            .iter()
            .position(|(known, _, _)| *known == gpu_type)
            .unwrap_or(types.len());
        if at == types.len() {
            types.push((gpu_type, 0, 0));
        }
        is_grouped &= at + 1 == types.len();
        types[at].1 += 1;
        types[at].2 += gpu.mib;
    }
    let pair = |key: &str, value: Option<&str>| {
        value.map_or(String::new(), |value| format!(" {key}={value}"))
    };
    let mut gres_conf = Vec::new();
    for gpu in gpus {
        let files_key = if gpu.files.len() > 1 {
            "MultipleFiles"
        } else {
            "File"
        };
        // Slurm groups GPUs by type, and reads `Links` in that order.
        let links = gpu.links.as_deref().filter(|_| is_grouped);
        gres_conf.push(format!(
            "NodeName={node} Name={GPU}{} {files_key}={}{}{}",
            pair("Type", gpu.gpu_type.as_deref()),
            gpu.files.join(","),
            pair("Cores", gpu.cores.as_deref()),
            pair("Links", links),
        ));
    }
    let mut gres: Vec<_> = types
        .iter()
        .map(|&(gpu_type, count, _)| entry_text(GPU, gpu_type, count))
        .collect();
    for &(gpu_type, _, mib) in types.iter().filter(|(_, _, mib)| *mib > 0) {
        gres.push(entry_text(GPU_MEM, gpu_type, mib));
        gres_conf.push(format!(
            "NodeName={node} Name={GPU_MEM}{} Count={mib}",
            pair("Type", gpu_type)
        ));
    }
    Description {
        gres: gres.join(","),
        gres_conf,
    }
}
