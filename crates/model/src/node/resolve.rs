//! From a node's config and its hardware to its cards and pools, or to what is wrong. slurmd,
//! `sgpumem check` and `sgpumem config` all go through here, so they cannot disagree.

use super::cards::CardTable;
use super::config::{Count, Detection, Gpu, NodeConfig, Site};
use super::hardware::Hardware;
use super::inventory::{Device, Inventory};
use super::pools::{self, Sizes};
use super::rules::{
    as_in_slurm_conf, check_can_share, check_files_differ, check_links, require_files, settle_cores,
};
use super::{detection, table};
use crate::{Error, GPU, GPU_MEM, Result, error};

#[derive(Debug, Clone, Default)]
pub struct Resolved {
    /// What Slurm is to register, in the order of its bitmaps.
    pub gpus: Vec<Gpu>,
    /// The MiB of each of those. Empty if the node offers no `gpu_mem`.
    pub pools: Vec<u64>,
    /// `None` if the hardware was not seen.
    pub table: Option<CardTable>,
    /// What runs safely, and is probably not what was meant.
    pub warnings: Vec<Error>,
}

/// With no `hardware`, as on another host, it applies the rules that need none.
pub fn resolve(site: &Site, config: &NodeConfig, hardware: Option<&Hardware>) -> Result<Resolved> {
    let is_shared = !config.counts.is_empty();
    if is_shared {
        check_can_share(config)?;
    }
    let mut gpus = match (&config.detection, hardware) {
        (Detection::ByDriver, Some(hardware)) if !config.gpus.is_empty() => {
            detection::by_driver(&config.gpus, hardware, config.topology)?
        }
        (Detection::Found(detected), _) => detection::merge(&config.gpus, detected),
        _ => config.gpus.clone(),
    };
    let awaits_detection = match config.detection {
        Detection::ByDriver => hardware.is_none(),
        Detection::Unknown => gpus.iter().any(|gpu| gpu.files.is_empty()),
        Detection::Off | Detection::Found(_) => false,
    };
    if !awaits_detection {
        require_files(&gpus)?;
    }
    check_files_differ(&gpus)?;
    check_links(&gpus, is_shared)?;
    let mut warnings = Vec::new();
    for gpu in &mut gpus {
        gpu.gpu_type = as_in_slurm_conf(&gpu.gpu_type, GPU, config);
        warnings.extend(settle_cores(gpu, site, config)?);
    }

    let hardware = hardware.filter(|_| !awaits_detection);
    let mut devices = Vec::new();
    for gpu in &gpus {
        let device = hardware.map_or(Ok(None), |hardware| hardware.identify(gpu));
        devices.push(device.map_err(|error| error.at(&gpu.place))?);
    }
    let mut pools = Vec::new();
    if is_shared {
        let split = split_counts(config, &gpus, &devices, hardware.is_some())?;
        warnings.extend(split.warnings);
        pools = split.pools;
    }
    let mut table = None;
    if let Some(hardware) = hardware {
        table = Some(table::build(site, &gpus, &devices, hardware, is_shared)?);
        warnings.extend(
            hardware
                .inventory
                .as_ref()
                .and_then(|found| unused_devices(found, gpus.len())),
        );
    }
    Ok(Resolved {
        gpus,
        pools,
        table,
        warnings,
    })
}

fn split_counts(
    config: &NodeConfig,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    is_seen: bool,
) -> Result<pools::Split> {
    for device in devices.iter().flatten() {
        device.require_own_memory()?;
        device.require_shareable()?;
    }
    let all_known: Option<Vec<&Device>> = devices.iter().copied().collect();
    let sizes = match &all_known {
        Some(devices) => Sizes::Known(devices),
        None if is_seen || config.is_cloud => Sizes::Unknown,
        None => Sizes::KnownOnlyThere,
    };
    let respelt = |count: &Count| Count {
        gpu_type: as_in_slurm_conf(&count.gpu_type, GPU_MEM, config),
        ..count.clone()
    };
    let counts: Vec<_> = config.counts.iter().map(respelt).collect();
    let types: Vec<_> = gpus.iter().map(|gpu| gpu.gpu_type.as_deref()).collect();
    pools::split(&counts, &types, sizes)
}

fn unused_devices(inventory: &Inventory, offered: usize) -> Option<Error> {
    let summary = inventory.summary();
    (inventory.0.len() > offered).then(|| {
        error!(
            NodeLines,
            "the driver has {summary}, and the node offers only {offered}",
            "if that is not meant, write the lines that `sgpumem config` prints"
        )
    })
}
