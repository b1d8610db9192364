//! Slurm's lists and host lists.

use std::ffi::{c_int, c_void};

use super::memory::{c_string, text};
use super::sys;

/// Visits the items of a list, under its read lock.
///
/// # Safety
/// `list` is null or a list of `T`, and `visit` does not panic.
pub unsafe fn for_each<T, F: FnMut(*mut T)>(list: *mut sys::xlist, mut visit: F) {
    unsafe extern "C" fn call<T, F: FnMut(*mut T)>(item: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the closure below.
        unsafe { (*visit.cast::<F>())(item.cast()) };
        0
    }
    if !list.is_null() {
        // SAFETY: the caller's promise; the closure outlives the call.
        unsafe { sys::slurm_list_for_each_ro(list, Some(call::<T, F>), (&raw mut visit).cast()) };
    }
}

/// # Safety
/// `list` is null or a list of `T`.
pub unsafe fn items<T>(list: *mut sys::xlist) -> Vec<*mut T> {
    let mut items = Vec::new();
    // SAFETY: the caller's promise.
    unsafe { for_each(list, |item| items.push(item)) };
    items
}

/// Destroys a list that nothing will use again.
///
/// # Safety
/// `list` is null or such a list.
pub unsafe fn destroy(list: *mut sys::xlist) {
    if !list.is_null() {
        // SAFETY: the caller's promise.
        unsafe { sys::slurm_list_destroy(list) }
    }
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
