//! What a look at a node shows, and which of the driver's devices a GPU of gres.conf is.

use std::collections::BTreeMap;

use super::cards::{DeviceFile, Maker};
use super::config::Gpu;
use super::inventory::{Device, Inventory};
use crate::{Change, Result, error, refuse};

#[derive(Debug, Clone, Default)]
pub struct Hardware {
    /// Each file that the config or the driver names, or why it cannot be used.
    pub files: BTreeMap<String, std::result::Result<FoundFile, String>>,
    /// `None` where there is no driver, or none of the files is one of its.
    pub inventory: Option<Inventory>,
}

#[derive(Debug, Clone)]
pub struct FoundFile {
    pub device: DeviceFile,
    /// With symbolic links followed.
    pub real_path: String,
    pub role: Option<(Maker, FileRole)>,
    /// The number that the vendor's library gives the card, as far as the file's name tells.
    pub number: Option<u32>,
}

/// What a device file is to a driver that we can ask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    Card,
    /// It gives access to a part of a card that is cut into slices.
    Slice,
}

impl Hardware {
    pub fn file(&self, path: &str) -> Result<&FoundFile> {
        let why = match self.files.get(path) {
            Some(Ok(file)) => return Ok(file),
            Some(Err(why)) => why,
            None => "it was not looked at",
        };
        let error = error!(
            OtherHardware,
            "cannot use {path}: {why}", "load the driver, or mend File= in gres.conf"
        );
        Err(error.mended_by(Change::DescribeCards))
    }

    /// The device that a GPU's files belong to. `None` if they are no driver's.
    pub fn identify(&self, gpu: &Gpu) -> Result<Option<&Device>> {
        let mut known = Vec::new();
        for path in &gpu.files {
            let file = self.file(path)?;
            known.extend(file.role.map(|(_, role)| (role, &file.real_path)));
        }
        let Some(inventory) = self.inventory.as_ref().filter(|_| !known.is_empty()) else {
            return Ok(None);
        };
        let is_slice = known.iter().any(|(role, _)| *role == FileRole::Slice);
        let has_the_files = |device: &&Device| {
            device.profile.is_some() == is_slice
                && known.iter().all(|(_, path)| device.files.contains(path))
        };
        let listed = gpu.files.join(",");
        match inventory.0.iter().filter(has_the_files).collect::<Vec<_>>()[..] {
            [device] => {
                check_type(gpu, device, inventory)?;
                Ok(Some(device))
            }
            [] => {
                let kind = if is_slice { "MIG slice" } else { "whole GPU" };
                Err(inventory.mismatch(&format!("gres.conf lists {listed}, which is no {kind}")))
            }
            ref several => {
                let count = several.len();
                let error = error!(
                    OtherHardware,
                    "gres.conf lists {listed}, a GPU instance with {count} compute instances, and a job can use only one",
                    "give each a line with its three files, as `sgpumem config` prints"
                );
                Err(error.mended_by(Change::DescribeCards))
            }
        }
    }
}

/// A site may invent a type. One that names another device means that files have moved.
fn check_type(gpu: &Gpu, device: &Device, inventory: &Inventory) -> Result {
    let Some(gpu_type) = gpu
        .gpu_type
        .as_deref()
        .filter(|name| !device.is_of_type(name))
    else {
        return Ok(());
    };
    let is_profile = gpu_type.starts_with(|c: char| c.is_ascii_digit()) && gpu_type.contains("g.");
    if is_profile || inventory.0.iter().any(|other| other.is_of_type(gpu_type)) {
        let (listed, real_type) = (gpu.files.join(","), device.full_type());
        refuse!(
            OtherHardware,
            "gres.conf gives {listed} Type={gpu_type}, but it is a {real_type}",
            "write the lines that `sgpumem config` prints; device numbers can change at a reboot, and with the MIG layout",
            Change::DescribeCards
        );
    }
    Ok(())
}

/// The number that ends a file's name, by which Slurm's own plugins know a device.
pub fn number_in_name(path: &str) -> Option<i32> {
    let stem = path.trim_end_matches(|c: char| c.is_ascii_digit());
    path[stem.len()..].parse().ok()
}
