//! `AutoDetect`: completes the configured GPUs from those that are detected.

use std::cmp::Reverse;

use super::cards::{Maker, Vendors};
use super::config::{Flags, Gpu};
use super::cores::Topology;
use super::hardware::{Hardware, number_in_name};
use super::inventory::{Device, Inventory};
use crate::gres::entry_text;
use crate::version::SlurmVersion;
use crate::{Change, GPU, Result, error, refuse};

/// The configured GPUs in the order of detection, each completed by the one that it is. Those that
/// are none of the detected come last, as they were.
pub fn merge(configured: &[Gpu], detected: &[Gpu]) -> Vec<Gpu> {
    let by_files = |gpu: &Gpu| detected.iter().position(|found| found.files == gpu.files);
    let matches = assign(
        configured,
        detected,
        configured.iter().map(by_files).collect(),
    );
    let merged = matches.into_iter().map(|(gpu, found)| match found {
        Some(found) => completed(gpu, &detected[found]),
        None => gpu.clone(),
    });
    merged.collect()
}

/// Pairs each configured GPU with a detected one, in the order of those. `known` has the pairs
/// that the files settle. A GPU with no files takes a free one in whose type its own occurs.
fn assign<'a>(
    configured: &'a [Gpu],
    detected: &[Gpu],
    mut known: Vec<Option<usize>>,
) -> Vec<(&'a Gpu, Option<usize>)> {
    let mut open: Vec<_> = (0..configured.len())
        .filter(|&at| configured[at].files.is_empty())
        .collect();
    // The most exact go first, or `a10` would take an a100.
    open.sort_by_key(|&at| Reverse(configured[at].gpu_type.as_ref().map(String::len)));
    let type_of = |gpu: &Gpu| {
        gpu.gpu_type
            .as_deref()
            .unwrap_or_default()
            .to_ascii_lowercase()
    };
    for at in open {
        let wanted = type_of(&configured[at]);
        let free = (0..detected.len()).filter(|found| !known.contains(&Some(*found)));
        known[at] = free
            .filter(|&found| type_of(&detected[found]).contains(&wanted))
            // A slice's type holds its card's, so a card's type must take whole cards first.
            .min_by_key(|&found| {
                if wanted.is_empty() {
                    0
                } else {
                    type_of(&detected[found]).len()
                }
            });
    }
    let mut pairs: Vec<_> = configured.iter().zip(known).collect();
    pairs.sort_by_key(|(_, found)| found.unwrap_or(usize::MAX));
    pairs
}

fn completed(gpu: &Gpu, detected: &Gpu) -> Gpu {
    let vendors = if gpu.flags.vendors_are_default {
        detected.flags.vendors
    } else {
        gpu.flags.vendors
    };
    Gpu {
        cores: gpu.cores.clone().or(detected.cores.clone()),
        cpus: gpu.cpus.clone().or(detected.cpus.clone()),
        links: gpu.links.clone().or(detected.links.clone()),
        files: if gpu.files.is_empty() {
            &detected.files
        } else {
            &gpu.files
        }
        .clone(),
        unique_id: detected.unique_id.clone(),
        flags: Flags {
            vendors,
            env_uuid: gpu.flags.env_uuid || detected.flags.env_uuid,
            others: gpu.flags.others | detected.flags.others,
            ..gpu.flags
        },
        ..gpu.clone()
    }
}

/// Merges with the driver's inventory, and refuses what the driver contradicts.
pub fn by_driver(configured: &[Gpu], hardware: &Hardware, topology: Topology) -> Result<Vec<Gpu>> {
    let Some(inventory) = &hardware.inventory else {
        refuse!(
            Driver,
            "gres.conf has AutoDetect=nvml, but there is no NVIDIA driver",
            "install it, or list the GPUs with File= and remove AutoDetect"
        );
    };
    let mut known = Vec::new();
    for gpu in configured {
        let device = hardware
            .identify(gpu)
            .map_err(|error| error.at(&gpu.place))?;
        known.push(inventory.0.iter().position(|other| Some(other) == device));
    }
    let describe = |device| as_gpu(device, inventory, topology);
    let detected: Vec<_> = inventory.0.iter().map(describe).collect();
    let matches = assign(configured, &detected, known);
    let devices: Vec<_> = matches
        .iter()
        .filter_map(|(_, found)| Some(&inventory.0[(*found)?]))
        .collect();
    let mut gpus = Vec::new();
    for &(gpu, found) in &matches {
        let Some(found) = found else {
            if gpu.files.is_empty() {
                let wanted = configured
                    .iter()
                    .filter(|other| other.gpu_type == gpu.gpu_type)
                    .count();
                let entry = entry_text(GPU, gpu.gpu_type.as_deref(), wanted as u64);
                return Err(inventory.mismatch(&format!("slurm.conf gives this node {entry}")));
            }
            gpus.push(gpu.clone());
            continue;
        };
        let device = &inventory.0[found];
        // A `Links` value has a place for each of the node's GPUs, so all must be known.
        let links = device
            .links_among(&devices)
            .filter(|_| devices.len() == matches.len());
        let detected = Gpu {
            links,
            ..detected[found].clone()
        };
        check_against(gpu, &detected, device, topology).map_err(|error| error.at(&gpu.place))?;
        gpus.push(completed(gpu, &detected));
    }
    Ok(gpus)
}

/// Slurm's own NVML plugin puts the GPUs that it has given `Links` first, in the driver's order, and
/// then the others by their files. It gives none to a line without the very files that it has
/// detected, such as a slice with two of its three. `None` if that is the order of [`by_driver`].
pub fn in_slurms_order(
    configured: &[Gpu],
    hardware: &Hardware,
    topology: Topology,
    slurm: SlurmVersion,
) -> Option<Vec<Gpu>> {
    let devices = &hardware.inventory.as_ref()?.0;
    let place = |gpu: &Gpu| {
        let device = devices.iter().find(|device| device.files == gpu.files);
        let linked = device.filter(|device| device.profile.is_none() || slurm.gives_slices_links());
        let numbers = gpu.files.iter().map(|file| number_in_name(file));
        (
            linked.map_or(u32::MAX, |device| device.index),
            Vec::from_iter(numbers),
        )
    };
    let mut gpus = by_driver(configured, hardware, topology).ok()?;
    if gpus.is_sorted_by_key(place) {
        return None;
    }
    gpus.sort_by_key(place);
    Some(gpus)
}

fn check_against(gpu: &Gpu, detected: &Gpu, device: &Device, topology: Topology) -> Result {
    let file = &device.files[0];
    if let (Some(written), false) = (&gpu.cores, device.sockets.is_empty())
        && !topology
            .sockets_of(written)
            .iter()
            .any(|socket| device.sockets.contains(socket))
    {
        let cores = topology.cores_near(&device.sockets);
        refuse!(
            NodeLines,
            "gres.conf puts {file} near other cores than NVML does",
            "write Cores={cores}, or leave Cores out",
            Change::RemoveKey("Cores".to_owned())
        );
    }
    match (&gpu.links, &detected.links) {
        (Some(written), Some(links)) if written != links => Err(error!(
            NodeLines,
            "gres.conf gives {file} other links than NVML does",
            "write Links={links}, or leave Links out",
            Change::RemoveKey("Links".to_owned())
        )),
        _ => Ok(()),
    }
}

fn as_gpu(device: &Device, inventory: &Inventory, topology: Topology) -> Gpu {
    // `shard` and `mps` name cards from these records, and beside slices only UUIDs work.
    let needs_uuid = inventory.has_slices();
    Gpu {
        gpu_type: Some(device.full_type()),
        files: device.files.clone(),
        cores: Some(topology.cores_near(&device.sockets)),
        cpus: Some(device.cpus.clone()).filter(|cpus| !cpus.is_empty()),
        unique_id: needs_uuid.then(|| device.uuid.clone()),
        flags: Flags {
            vendors: Vendors {
                nvidia: device.maker == Maker::Nvidia,
                amd: device.maker == Maker::Amd,
                ..Vendors::default()
            },
            env_uuid: needs_uuid,
            ..Flags::default()
        },
        ..Gpu::default()
    }
}
