//! Looks at a node's device files, and asks its driver, for the resolver.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use gpu_mem_model::Result;
use gpu_mem_model::node::cards::{DeviceFile, DeviceKind, Maker};
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::node::hardware::{FoundFile, Hardware};
use gpu_mem_model::node::inventory::Inventory;
use gpu_mem_vendor::files::{number_of, role_of};

/// Calls `ask_driver` with the makers of the files, if they have any or if `always_asks`.
pub fn survey(
    files: &[String],
    always_asks: bool,
    ask_driver: impl FnOnce(BTreeSet<Maker>) -> Result<Option<Inventory>>,
) -> Result<Hardware> {
    let mut hardware = Hardware::default();
    let look_at = |path: &String| {
        (
            path.clone(),
            look_at(path).map_err(|error| error.to_string()),
        )
    };
    hardware.files.extend(files.iter().map(look_at));
    let found = || hardware.files.values().flatten();
    let makers: BTreeSet<_> = found().filter_map(|file| Some(file.role?.0)).collect();
    if always_asks || !makers.is_empty() {
        hardware.inventory = ask_driver(makers)?;
    }
    // A processor's built-in graphics is one of the node's GPUs only if gres.conf says so.
    if let Some(inventory) = &mut hardware.inventory {
        let is_listed = |path| found().any(|file| file.real_path == path);
        let devices = &mut inventory.0;
        devices.retain(|device| !device.uses_host_memory || is_listed(device.files[0].clone()));
    }
    let devices = hardware.inventory.iter().flat_map(|inventory| &inventory.0);
    hardware
        .files
        .extend(devices.flat_map(|device| &device.files).map(look_at));
    Ok(hardware)
}

fn look_at(path: &str) -> io::Result<FoundFile> {
    let metadata = fs::metadata(path)?;
    let real_path = fs::canonicalize(path)?.to_string_lossy().into_owned();
    let kind = match metadata.file_type() {
        kind if kind.is_char_device() => DeviceKind::Character,
        kind if kind.is_block_device() => DeviceKind::Block,
        _ => DeviceKind::Other,
    };
    Ok(FoundFile {
        device: DeviceFile {
            path: path.to_owned(),
            kind,
            major: libc::major(metadata.rdev()),
            minor: libc::minor(metadata.rdev()),
        },
        role: role_of(&real_path),
        number: number_of(&real_path),
        real_path,
    })
}

/// Fills in each device's sockets from the kernel's word, where that has as many as Slurm is told.
/// slurmd has Slurm's own map of the CPUs for this.
pub fn find_sockets(inventory: &mut Inventory, topology: Topology) {
    let package_of = |cpu: usize| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id");
        fs::read_to_string(path).ok()?.trim().parse::<u32>().ok()
    };
    let packages: Vec<_> = (0..).map_while(package_of).collect();
    // Slurm numbers sockets in the order of their ids.
    let ids = BTreeSet::from_iter(&packages);
    if ids.len() != topology.sockets as usize {
        return;
    }
    for device in &mut inventory.0 {
        let near = device.cpus.iter().filter_map(|&cpu| packages.get(cpu));
        device.sockets = near
            .map(|id| ids.range::<&u32, _>(..id).count() as u32)
            .collect();
    }
}
