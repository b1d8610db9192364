//! Gives each card the name by which jobs will reach it, and no other.

use std::collections::BTreeMap;

use super::cards::{Card, CardTable, Maker};
use super::config::{Gpu, Site};
use super::cores::joined;
use super::hardware::Hardware;
use super::inventory::{Device, Inventory};
use crate::{Change, Result, error, refuse};

/// `devices` has the driver's device for each of `gpus`, where it knows one.
pub fn build(
    site: &Site,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    hardware: &Hardware,
    is_shared: bool,
) -> Result<CardTable> {
    let mut table = named_cards(site, gpus, devices, hardware)?;
    if site.constrains_devices {
        check_jobs_can_open(gpus, devices, hardware)?;
    }
    if is_shared {
        check_names_differ(&table)?;
        if let Some(inventory) = hardware
            .inventory
            .as_ref()
            .filter(|_| devices.iter().any(Option::is_some))
        {
            check_jobs_are_told(
                &table,
                inventory,
                hides_other_cards(site, devices, hardware),
            )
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
    // A job can open a card that gres.conf leaves out, which then shifts the numbers of its own.
    let shifts_numbers = site.constrains_devices && !hides_other_cards(site, devices, hardware);
    let mut wants_uuids = site.conf.use_uuids || shifts_numbers;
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
            maker: device.map(|device| device.maker).unwrap_or_default(),
            rocm_uuid: device.and_then(|device| device.rocm_uuid.clone()),
            number: device
                .map(|device| device.index)
                .or(by_name)
                .unwrap_or(position),
            uuid: device.map(|device| device.uuid.clone()).or(slurms_name),
            files: files.iter().map(|file| file.device.clone()).collect(),
            near_cpus: joined(gpu.cpus.iter().flatten().map(|&cpu| cpu..=cpu).collect()),
        });
    }
    if site.conf.use_uuids && table.cards.iter().any(|card| card.uuid.is_none()) {
        refuse!(
            OwnSetting,
            "gpu_mem.conf has DeviceNames=uuid, but the driver does not know every GPU",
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
        if let Some(first) = seen.insert((card.maker, name.clone()), paths.clone()) {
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

/// Whether a job can open no card but its own. Slurm keeps it only from the files in gres.conf.
fn hides_other_cards(site: &Site, devices: &[Option<&Device>], hardware: &Hardware) -> bool {
    let mut all = hardware.inventory.iter().flat_map(|inventory| &inventory.0);
    site.constrains_devices && all.all(|device| devices.contains(&Some(device)))
}

/// A job that can open several cards and is told of none runs on the first.
fn check_jobs_are_told(
    table: &CardTable,
    inventory: &Inventory,
    hides_other_cards: bool,
) -> Result {
    let (variable, flag, is_set) = match table.has_cards_of(Maker::Nvidia) {
        true => ("CUDA_VISIBLE_DEVICES", "nvidia_gpu_env", false),
        false => ("ROCR_VISIBLE_DEVICES", "amd_gpu_env", table.vendors.amd),
    };
    // HIP reads CUDA's variable too.
    if !is_set && !table.vendors.nvidia && !hides_other_cards && inventory.0.len() > 1 {
        refuse!(
            NodeLines,
            "the gpu lines' Flags= leave {variable} unset, so a share would run on the first card that it can open",
            "remove Flags= from them, or add {flag}",
            Change::RemoveGpuFlags
        );
    }
    Ok(())
}

/// Under `ConstrainDevices`, a file that only other GPUs list is denied to a slice that needs it.
fn check_jobs_can_open(gpus: &[Gpu], devices: &[Option<&Device>], hardware: &Hardware) -> Result {
    let lists = |gpu: &Gpu, needed: &String| {
        let mut files = gpu.files.iter().flat_map(|path| hardware.file(path));
        files.any(|file| file.real_path == *needed)
    };
    for (gpu, device) in gpus.iter().zip(devices) {
        let mut needed = device.iter().flat_map(|device| &device.files);
        let is_denied =
            |file: &&String| !lists(gpu, file) && gpus.iter().any(|other| lists(other, file));
        if let Some(file) = needed.find(is_denied) {
            let listed = gpu.files.join(",");
            let error = error!(
                NodeLines,
                "the slice {listed} needs {file}, which only other lines list, so ConstrainDevices would deny it to its jobs",
                "give each slice its three files, as `sgpumem config` prints",
                Change::DescribeCards
            );
            return Err(error.at(&gpu.place));
        }
    }
    Ok(())
}
