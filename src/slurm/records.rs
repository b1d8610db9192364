//! The list of gres.conf records that Slurm passes through each plugin at config load.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use super::bitmap::{self, Bitmap};
use super::memory::{c_string, give, give_text, text};
use super::{list, sys};

/// The number by which Slurm knows a GRES.
pub fn gres_id(name: &str) -> u32 {
    // SAFETY: Slurm only reads the string.
    unsafe { sys::gres_build_id(c_string(name).as_ptr().cast_mut()) }
}

#[derive(Clone, Default)]
pub struct Record {
    pub name: String,
    pub flags: u32,
    pub count: u64,
    pub cpu_count: u32,
    pub cores: Option<String>,
    /// The machine's numbers of the same CPUs, for `--gpu-bind=closest`.
    pub cpus: Option<Vec<usize>>,
    pub file: Option<String>,
    pub links: Option<String>,
    pub gres_type: Option<String>,
    pub unique_id: Option<String>,
}

impl Record {
    fn give(&self) -> *mut sys::gres_slurmd_conf_t {
        give(sys::gres_slurmd_conf_t {
            config_flags: self.flags,
            count: self.count,
            cpu_cnt: self.cpu_count,
            cpus: give_text(self.cores.as_deref()),
            cpus_bitmap: self.cpus.as_ref().map_or(ptr::null_mut(), |cpus| {
                bitmap::give(self.cpu_count as usize, cpus)
            }),
            file: give_text(self.file.as_deref()),
            links: give_text(self.links.as_deref()),
            name: give_text(Some(&self.name)),
            type_name: give_text(self.gres_type.as_deref()),
            unique_id: give_text(self.unique_id.as_deref()),
            plugin_id: gres_id(&self.name),
        })
    }
}

pub struct Records<'a>(*mut sys::xlist, PhantomData<&'a mut ()>);

impl Records<'_> {
    /// # Safety
    /// `list` is a list of `gres_slurmd_conf_t` that frees its items, and that nothing
    /// else uses while the result lives.
    pub unsafe fn new(list: *mut sys::xlist) -> Self {
        Self(list, PhantomData)
    }

    /// The records of one GRES, without the placeholders that count nothing.
    pub fn named(&self, name: &str) -> Vec<Record> {
        let id = gres_id(name);
        // SAFETY: promised to `new`; each member is null or owned by its record.
        unsafe {
            let owned = |member| text(member).map(String::from);
            (list::items::<sys::gres_slurmd_conf_t>(self.0).into_iter())
                .map(|record| &*record)
                .filter(|record| record.plugin_id == id && record.count > 0)
                .map(|record| Record {
                    name: name.to_owned(),
                    flags: record.config_flags,
                    count: record.count,
                    cpu_count: record.cpu_cnt,
                    cores: owned(record.cpus),
                    cpus: Bitmap::new(record.cpus_bitmap).map(Bitmap::positions),
                    file: owned(record.file),
                    links: owned(record.links),
                    gres_type: owned(record.type_name),
                    unique_id: owned(record.unique_id),
                })
                .collect()
        }
    }

    /// Removes every record of the named GRES and appends the new ones.
    pub fn replace(&mut self, name: &str, new: &[Record]) {
        unsafe extern "C" fn has_id(record: *mut c_void, id: *mut c_void) -> c_int {
            // SAFETY: Slurm passes an item of the list, and the key from below.
            unsafe { (*record.cast::<sys::gres_slurmd_conf_t>()).plugin_id == *id.cast::<u32>() }
                .into()
        }
        let mut id = gres_id(name);
        // SAFETY: promised to `new`; each new record is all Slurm's memory, for the list to own.
        unsafe {
            sys::slurm_list_delete_all(self.0, Some(has_id), (&raw mut id).cast());
            for record in new {
                sys::slurm_list_append(self.0, record.give().cast());
            }
        }
    }
}
