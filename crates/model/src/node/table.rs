//! Gives each card the name by which jobs will reach it, and no other.

use std::collections::BTreeMap;

use super::cards::{Card, CardTable};
use super::config::{Gpu, Site};
use super::hardware::Hardware;
use super::inventory::{Device, Inventory};
use crate::{Change, Result, refuse};

/// `devices` has the driver's device for each of `gpus`, where it knows one.
pub fn build(
    site: &Site,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    hardware: &Hardware,
    is_shared: bool,
) -> Result<CardTable> {
    let mut table = named_cards(site, gpus, devices, hardware)?;
    if is_shared {
        check_names_differ(&table)?;
        if let Some(inventory) = hardware
            .inventory
            .as_ref()
            .filter(|_| devices.iter().any(Option::is_some))
        {
            check_jobs_are_told(site, &table, inventory)
                .map_err(|error| error.at(&gpus[0].place))?;
        }
    } else if check_names_differ(&table).is_err() {
        // Slurm's own gres/gpu takes any files, and names them by position.
        for (position, card) in (0..).zip(&mut table.cards) {
            card.number = position;
        }
    }
    Ok(table)
}

fn named_cards(
    site: &Site,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    hardware: &Hardware,
) -> Result<CardTable> {
    let mut table = CardTable {
        conf: site.conf.clone(),
        // CUDA's numbers skip a card that is cut into slices.
        use_uuids: hardware
            .inventory
            .as_ref()
            .is_some_and(Inventory::has_slices),
        ..CardTable::default()
    };
    let mut wants_uuids = site.conf.use_uuids;
    for (position, (gpu, device)) in (0..).zip(gpus.iter().zip(devices)) {
        let files = gpu.files.iter().map(|path| hardware.file(path));
        let files = files.collect::<Result<Vec<_>>>()?;
        let by_flag = gpu.flags.env_uuid && site.slurm.has_uuid_flag();
        // What Slurm's own detection would name it, if not by number.
        let slurms_name = gpu
            .unique_id
            .clone()
            .filter(|_| by_flag || !site.slurm.has_uuid_flag());
        wants_uuids |= by_flag && device.is_some();
        table.use_uuids |= slurms_name.is_some() && device.is_none();
        table.vendors = table.vendors.union(gpu.flags.vendors);
        let by_name = files.iter().find_map(|file| file.number);
        table.cards.push(Card {
            number: device
                .map(|device| device.index)
                .or(by_name)
                .unwrap_or(position),
            uuid: device.map(|device| device.uuid.clone()).or(slurms_name),
            files: files.iter().map(|file| file.device.clone()).collect(),
        });
    }
    if site.conf.use_uuids && table.cards.iter().any(|card| card.uuid.is_none()) {
        refuse!(
            OwnSetting,
            "gpu_mem.conf has DeviceNames=uuid, but NVML does not know every GPU",
            "remove that line"
        );
    }
    table.use_uuids |= wants_uuids;
    Ok(table)
}

/// Two cards under one name in `CUDA_VISIBLE_DEVICES` would be one card, overbooked.
fn check_names_differ(table: &CardTable) -> Result {
    let mut seen = BTreeMap::new();
    for card in &table.cards {
        let paths: Vec<_> = card.files.iter().map(|file| file.path.as_str()).collect();
        let paths = paths.join(",");
        let name = match table.uuid_of(card) {
            Some(uuid) => uuid.to_owned(),
            None if table.vendors.nvidia || card.uuid.is_some() => card.number.to_string(),
            None => continue,
        };
        if let Some(first) = seen.insert(name.clone(), paths.clone()) {
            refuse!(
                NodeLines,
                "{first} and {paths} would both be GPU {name} to a job",
                "in gres.conf give each GPU its own device file, such as /dev/nvidia[0-1]",
                Change::DescribeCards
            );
        }
    }
    Ok(())
}

/// A job that can open several cards and is told of none runs on the first.
fn check_jobs_are_told(site: &Site, table: &CardTable, inventory: &Inventory) -> Result {
    if !table.vendors.nvidia && !site.constrains_devices && inventory.0.len() > 1 {
        refuse!(
            NodeLines,
            "the gpu lines' Flags= leave CUDA_VISIBLE_DEVICES unset, so without ConstrainDevices every share would run on the first card",
            "remove Flags= from them, or add nvidia_gpu_env",
            Change::RemoveGpuFlags
        );
    }
    Ok(())
}
