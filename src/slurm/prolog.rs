//! The copy of a job's allocation that Slurm carries to its prologs and epilogs.

use std::ffi::c_int;
use std::ptr;

use super::bitmap::{Bitmap, positions_in};
use super::memory::{give, give_slice, slice};
use super::sys;

/// # Safety
/// `job` is a job's GRES state, which nothing changes during the call.
pub unsafe fn copy_allocation(job: *mut sys::gres_job_state_t) -> *mut sys::gres_prep_t {
    // SAFETY: the caller's promise; both arrays are null or have an item for each node.
    unsafe {
        let node_cnt = sys::gres_job_state_t_node_cnt(job);
        let cards = slice(sys::gres_job_state_t_gres_bit_alloc(job), node_cnt as usize);
        let copy = |&cards| Bitmap::new(cards).map_or(ptr::null_mut(), Bitmap::give_copy);
        let cards: Vec<_> = cards.iter().map(copy).collect();
        let counts = slice(
            sys::gres_job_state_t_gres_cnt_node_alloc(job),
            node_cnt as usize,
        );
        give(sys::gres_prep_t {
            node_cnt,
            gres_bit_alloc: give_slice(&cards),
            gres_cnt_node_alloc: give_slice(counts),
            ..Default::default()
        })
    }
}

/// The cards and the count that the job has on one of its nodes, if it has any.
///
/// # Safety
/// `job` is null, or has the form that [`copy_allocation`] gives it.
pub unsafe fn held_on(job: *mut sys::gres_prep_t, node: c_int) -> Option<(Vec<usize>, u64)> {
    let node = usize::try_from(node).ok()?;
    // SAFETY: the caller's promise.
    unsafe {
        let job = job.as_ref()?;
        let cards = positions_in(*slice(job.gres_bit_alloc, job.node_cnt as usize).get(node)?)?;
        let count = *slice(job.gres_cnt_node_alloc, job.node_cnt as usize).get(node)?;
        (count > 0).then_some((cards, count))
    }
}
