//! Slurm's lists and host lists.

use std::ffi::{c_int, c_void};

use super::memory::{c_string, text};
use super::sys;

/// The items of a list, under its read lock.
///
/// # Safety
/// `list` is null or a list of `T`.
pub unsafe fn items<T>(list: *mut sys::xlist) -> Vec<*mut T> {
    unsafe extern "C" fn push<T>(item: *mut c_void, items: *mut c_void) -> c_int {
        // SAFETY: `items` is the vector below.
        unsafe { &mut *items.cast::<Vec<*mut T>>() }.push(item.cast());
        0
    }
    let mut items = Vec::new();
    if !list.is_null() {
        // SAFETY: the caller's promise; the vector outlives the call.
        unsafe { sys::slurm_list_for_each_ro(list, Some(push::<T>), (&raw mut items).cast()) };
    }
    items
}

/// Expands `/dev/nvidia[0-1],/dev/nvidia3` as Slurm does.
pub fn expand(ranges: &str) -> Vec<String> {
    let mut names = Vec::new();
    // SAFETY: the host list is ours until destroyed, and each name is ours to free, with free.
    unsafe {
        let hosts = sys::slurm_hostlist_create(c_string(ranges).as_ptr());
        if hosts.is_null() {
            return names;
        }
        loop {
            let name = sys::slurm_hostlist_shift(hosts);
            let Some(copy) = text(name) else { break };
            names.push(copy.into_owned());
            libc::free(name.cast());
        }
        sys::slurm_hostlist_destroy(hosts);
    }
    names
}
