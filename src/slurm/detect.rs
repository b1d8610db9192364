//! Slurm's own GPU detection, and its numbering of cores.

use std::ptr;

use gpu_mem_model::GPU;

use super::memory::{c_string, take_text};
use super::records::{Record, Records};
use super::{SUCCESS, list, sys};

/// Whether gres.conf has `AutoDetect=nvml` for this node.
pub fn by_nvml() -> bool {
    // SAFETY: it reads a global.
    unsafe { sys::gres_get_autodetect_flags() & sys::GRES_AUTODETECT_GPU_NVML != 0 }
}

/// What Slurm finds under any other `AutoDetect`, in the order of the files' numbers.
pub fn by_slurm(node: &sys::node_config_load_t) -> Option<Vec<Record>> {
    // SAFETY: Slurm only reads the node's details, and hands over a list of records or null.
    let mut found = unsafe {
        let list = sys::gpu_g_get_system_gpu_list(ptr::from_ref(node).cast_mut());
        if list.is_null() {
            return None;
        }
        let found = Records::new(list).named(GPU);
        sys::slurm_list_destroy(list);
        found
    };
    // A vendor's plugin tells its own order by the place of the -1 in each GPU's links.
    let own_place = |gpu: &Record| gpu.links.as_ref()?.split(',').position(|link| link == "-1");
    found.sort_by_key(|gpu| {
        (
            own_place(gpu),
            gpu.file.as_ref().map(|file| (file.len(), file.clone())),
        )
    });
    Some(found)
}

/// Slurm's numbers of the cores that hold these CPUs of the machine.
pub fn cores_of(cpus: &[usize], node: &sys::node_config_load_t) -> Vec<u32> {
    let known = super::conf::own_node().map_or(0, |own| own.machine_cpus);
    // Slurm does not check that the CPUs are within its map.
    let cpus: Vec<_> = cpus
        .iter()
        .filter(|&&cpu| cpu < known)
        .map(usize::to_string)
        .collect();
    let Some(convert) = node.xcpuinfo_mac_to_abs.filter(|_| !cpus.is_empty()) else {
        return Vec::new();
    };
    let mut cores = ptr::null_mut();
    // SAFETY: Slurm only reads the list, and hands over the string that it makes.
    let cores = unsafe {
        let result = convert(c_string(&cpus.join(",")).as_ptr().cast_mut(), &mut cores);
        take_text(cores).filter(|cores| result == SUCCESS && !cores.is_empty())
    };
    let cores = cores
        .map(|ranges| list::expand(&format!("core[{ranges}]")))
        .unwrap_or_default();
    cores
        .iter()
        .filter_map(|core| core.strip_prefix("core")?.parse().ok())
        .collect()
}
