//! The list of gres.conf records that Slurm passes through each plugin at config load.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use gpu_mem_model::node::cards::Vendors;
use gpu_mem_model::node::config::{Count, Flags, Gpu};
use gpu_mem_model::{GPU, GPU_MEM, MOST_GPUS};

use super::bitmap::{self, positions_in};
use super::memory::{c_string, give, give_text, text};
use super::{list, sys};

#[cfg(slurm_since_26_5_0)]
const ENV_UUID: u32 = sys::GRES_CONF_UUID;
#[cfg(not(slurm_since_26_5_0))]
const ENV_UUID: u32 = 0;

/// The bits that [`Flags`] has a member for, or that follow from a record's files and type.
const KNOWN_BITS: u32 = sys::GRES_CONF_ENV_SET
    | sys::GRES_CONF_ENV_DEF
    | sys::GRES_CONF_COUNT_ONLY
    | ENV_UUID
    | sys::GRES_CONF_HAS_FILE
    | sys::GRES_CONF_HAS_MULT
    | sys::GRES_CONF_HAS_TYPE;

/// The number by which Slurm knows a GRES.
pub(super) fn gres_id(name: &str) -> u32 {
    // SAFETY: Slurm only reads the string.
    unsafe { sys::gres_build_id(c_string(name).as_ptr().cast_mut()) }
}

fn flags_from(bits: u32) -> Flags {
    let has = |bit| bits & bit != 0;
    Flags {
        vendors: Vendors {
            nvidia: has(sys::GRES_CONF_ENV_NVML),
            amd: has(sys::GRES_CONF_ENV_RSMI),
            intel: has(sys::GRES_CONF_ENV_ONEAPI),
            opencl: has(sys::GRES_CONF_ENV_OPENCL),
        },
        vendors_are_default: has(sys::GRES_CONF_ENV_DEF),
        count_only: has(sys::GRES_CONF_COUNT_ONLY),
        env_uuid: has(ENV_UUID),
        others: bits & !KNOWN_BITS,
    }
}

fn bits_of(gpu: &Gpu) -> u32 {
    let flags = gpu.flags;
    let bits = [
        (flags.vendors.nvidia, sys::GRES_CONF_ENV_NVML),
        (flags.vendors.amd, sys::GRES_CONF_ENV_RSMI),
        (flags.vendors.intel, sys::GRES_CONF_ENV_ONEAPI),
        (flags.vendors.opencl, sys::GRES_CONF_ENV_OPENCL),
        (flags.vendors_are_default, sys::GRES_CONF_ENV_DEF),
        (flags.count_only, sys::GRES_CONF_COUNT_ONLY),
        (flags.env_uuid, ENV_UUID),
        (!gpu.files.is_empty(), sys::GRES_CONF_HAS_FILE),
        (gpu.files.len() > 1, sys::GRES_CONF_HAS_MULT),
        (gpu.gpu_type.is_some(), sys::GRES_CONF_HAS_TYPE),
    ];
    bits.into_iter()
        .filter(|(is_set, _)| *is_set)
        .fold(flags.others, |all, (_, bit)| all | bit)
}

pub struct Records<'a> {
    list: *mut sys::xlist,
    /// The node's, which is also the size of each record's bitmap of CPUs.
    cpus: u32,
    borrowed: PhantomData<&'a mut ()>,
}

impl Records<'_> {
    /// # Safety
    /// `list` is a list of `gres_slurmd_conf_t` that frees its items, and that nothing
    /// else uses while the result lives.
    pub(super) unsafe fn new(list: *mut sys::xlist, cpus: u32) -> Self {
        Self {
            list,
            cpus,
            borrowed: PhantomData,
        }
    }

    /// The records of one GRES, without the placeholders that count nothing.
    fn named(&self, name: &str) -> impl Iterator<Item = &sys::gres_slurmd_conf_t> {
        let id = gres_id(name);
        // SAFETY: promised to `new`; only `&mut self` frees a record.
        let records = unsafe {
            list::items::<sys::gres_slurmd_conf_t>(self.list)
                .into_iter()
                .map(|record| &*record)
        };
        records.filter(move |record| record.plugin_id == id && record.count > 0)
    }

    /// One for each device, however many a record has.
    pub fn gpus(&self) -> Vec<Gpu> {
        let mut gpus = Vec::new();
        for record in self.named(GPU) {
            // SAFETY: each member is null or owned by the record.
            let (files, gpu) = unsafe {
                let owned = |member| text(member).map(String::from);
                let gpu = Gpu {
                    gpu_type: owned(record.type_name),
                    cores: owned(record.cpus),
                    cpus: positions_in(record.cpus_bitmap),
                    links: owned(record.links),
                    unique_id: owned(record.unique_id),
                    flags: flags_from(record.config_flags),
                    is_miscased: text(record.name).is_some_and(|name| name != GPU),
                    ..Gpu::default()
                };
                (owned(record.file), gpu)
            };
            let devices = match files.as_deref().map(list::expand) {
                None => vec![Vec::new(); record.count.min(MOST_GPUS) as usize],
                Some(files) if record.count == 1 => vec![files],
                Some(files) => files.into_iter().map(|file| vec![file]).collect(),
            };
            gpus.extend(devices.into_iter().map(|files| Gpu {
                files,
                ..gpu.clone()
            }));
        }
        gpus
    }

    pub fn counts(&self) -> Vec<Count> {
        let count = |record: &sys::gres_slurmd_conf_t| Count {
            // SAFETY: the member is null or owned by the record.
            gpu_type: unsafe { text(record.type_name) }.map(String::from),
            mib: record.count,
            place: None,
        };
        self.named(GPU_MEM).map(count).collect()
    }

    pub fn set_gpus(&mut self, gpus: &[Gpu]) {
        self.remove(GPU);
        for gpu in gpus {
            self.append(GPU, gpu, 1, bits_of(gpu));
        }
    }

    /// One shared record for each GPU, which is what makes Slurm pack shares onto cards.
    pub fn set_pools(&mut self, gpus: &[Gpu], pools: &[u64], are_typed: bool) {
        self.remove(GPU_MEM);
        let has_type = if are_typed {
            sys::GRES_CONF_HAS_TYPE
        } else {
            0
        };
        for (gpu, &mib) in gpus.iter().zip(pools) {
            let pool = Gpu {
                gpu_type: gpu.gpu_type.clone().filter(|_| are_typed),
                // For links the controller would allocate a table of MiB by MiB.
                links: None,
                ..gpu.clone()
            };
            self.append(
                GPU_MEM,
                &pool,
                mib,
                has_type | sys::GRES_CONF_HAS_FILE | sys::GRES_CONF_SHARED,
            );
        }
    }

    fn append(&mut self, name: &str, gpu: &Gpu, count: u64, config_flags: u32) {
        let files = Some(gpu.files.join(",")).filter(|files| !files.is_empty());
        let cpus = gpu
            .cpus
            .as_ref()
            .map(|cpus| bitmap::give(self.cpus as usize, cpus));
        let record = give(sys::gres_slurmd_conf_t {
            config_flags,
            count,
            cpu_cnt: self.cpus,
            cpus: give_text(gpu.cores.as_deref()),
            cpus_bitmap: cpus.unwrap_or(ptr::null_mut()),
            file: give_text(files.as_deref()),
            links: give_text(gpu.links.as_deref()),
            name: give_text(Some(name)),
            type_name: give_text(gpu.gpu_type.as_deref()),
            unique_id: give_text(gpu.unique_id.as_deref()),
            plugin_id: gres_id(name),
        });
        // SAFETY: promised to `new`; the record is all Slurm's memory, for the list to own.
        unsafe { sys::slurm_list_append(self.list, record.cast()) };
    }

    pub(super) fn remove(&mut self, name: &str) {
        unsafe extern "C" fn has_id(record: *mut c_void, id: *mut c_void) -> c_int {
            // SAFETY: Slurm passes an item of the list, and the key from below.
            unsafe { (*record.cast::<sys::gres_slurmd_conf_t>()).plugin_id == *id.cast::<u32>() }
                .into()
        }
        let mut id = gres_id(name);
        // SAFETY: promised to `new`; the key outlives the call.
        unsafe { sys::slurm_list_delete_all(self.list, Some(has_id), (&raw mut id).cast()) };
    }
}
