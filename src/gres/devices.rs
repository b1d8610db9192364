//! Device files: looked at once by slurmd, and listed for Slurm's device cgroups.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use gpu_mem_model::cards::{CardTable, DeviceFile, DeviceKind, number_in_name};
use gpu_mem_model::{Refusal, refuse};

use crate::slurm::memory::{give, give_text};
use crate::slurm::sys;

pub fn inspect(path: String) -> Result<DeviceFile, Refusal> {
    let metadata = match fs::metadata(&path) {
        Ok(metadata) => metadata,
        Err(error) => {
            refuse!("cannot use {path}: {error}; load the driver, or mend File= in gres.conf")
        }
    };
    let kind = match metadata.file_type() {
        kind if kind.is_char_device() => DeviceKind::Character,
        kind if kind.is_block_device() => DeviceKind::Block,
        _ => DeviceKind::Other,
    };
    Ok(DeviceFile {
        path,
        kind,
        major: libc::major(metadata.rdev()),
        minor: libc::minor(metadata.rdev()),
    })
}

/// A Slurm list of `gres_device_t`. Slurm matches its entries to `gpu`'s by path.
pub struct DeviceList(*mut sys::xlist);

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
                    dev_num: number_in_name(&file.path).map_or(index, |number| number as i32),
                    path: give_text(Some(&file.path)),
                    unique_id: give_text(card.uuid.as_deref()),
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
