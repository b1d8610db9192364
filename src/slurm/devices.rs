//! The cards' device files, as Slurm's device cgroups see them.

use gpu_mem_model::node::cards::{Card, CardTable, DeviceKind};
use gpu_mem_model::node::hardware::number_in_name;

use super::memory::{c_string, give, give_text};
use super::sys;

/// Whether this process's cgroup allows the card. Unlike opening it, this wakes no driver.
pub fn can_open(card: &Card) -> bool {
    // SAFETY: the path is a C string.
    let is_readable =
        |path: &str| unsafe { libc::access(c_string(path).as_ptr(), libc::R_OK) } == 0;
    card.files.iter().all(|file| is_readable(&file.path))
}

/// Whether cgroups hide the other cards from a job, whose libraries then count its own from 0.
pub fn are_constrained() -> bool {
    // SAFETY: it only reads the config.
    unsafe { sys::gres_use_local_device_index() }
}

/// A Slurm list of `gres_device_t`. Slurm matches its entries to `gpu`'s by path.
pub(super) struct DeviceList(*mut sys::xlist);

// SAFETY: a Slurm list has its own lock, and belongs to no thread.
unsafe impl Send for DeviceList {}

impl DeviceList {
    pub fn new(table: &CardTable) -> Self {
        // SAFETY: the destructor is the one for the items below.
        let list = unsafe { sys::slurm_list_create(Some(sys::destroy_gres_device)) };
        for (index, card) in (0..).zip(&table.cards) {
            for file in &card.files {
                let device = give(sys::gres_device_t {
                    index,
                    dev_desc: sys::gres_device_id_t {
                        major: file.major,
                        minor: file.minor,
                        type_: match file.kind {
                            DeviceKind::Character => sys::DEV_TYPE_CHAR,
                            DeviceKind::Block => sys::DEV_TYPE_BLOCK,
                            DeviceKind::Other => sys::DEV_TYPE_NONE,
                        },
                    },
                    dev_num: number_in_name(&file.path).unwrap_or(index),
                    path: give_text(Some(&file.path)),
                    unique_id: give_text(card.library_uuid()),
                    ..Default::default()
                });
                // SAFETY: the device is all Slurm's memory, for the list to own.
                unsafe { sys::slurm_list_append(list, device.cast()) };
            }
        }
        Self(list)
    }

    pub fn as_ptr(&self) -> *mut sys::xlist {
        self.0
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours; Slurm only borrows it while it sets up a step.
        unsafe { sys::slurm_list_destroy(self.0) }
    }
}
