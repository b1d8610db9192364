//! As a job gives up a node, Slurm closes the gap in some of its arrays that have an item for each node,
//! and not in the others. A share would later be freed from the wrong cards of the nodes that stay, and
//! be put back on the wrong ones when the controller restarts.

use std::ffi::c_int;

use crate::slurm::gres_state::{self, GPU_MEM_ID};
use crate::slurm::job_record::Job;
use crate::slurm::sys::{self, gres_job_state_t};

/// `release` is Slurm's own work, for the job's node at `offset`.
///
/// # Safety
/// `allocation` is null or that job's, under the job write lock.
pub unsafe fn around_resize(
    job_id: u32,
    allocation: *mut sys::xlist,
    offset: usize,
    release: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. Each array is null or has an item for each node that the job had.
    unsafe {
        let states = gres_state::with_id(allocation, *GPU_MEM_ID).into_iter();
        let held: Vec<_> = states
            .map(|state| Before::new(sys::gres_state_t_gres_data(state).cast(), offset))
            .collect();
        let result = release();
        for before in &held {
            before.close_gaps(offset);
        }
        let job = sys::find_job_record(job_id);
        let request = job
            .as_mut()
            .and_then(|job| Job::new(job).requested_gpu_mem());
        if let Some(request) = request {
            // The controller allocates from this again as it restarts.
            let request = sys::gres_state_t_gres_data(request).cast();
            let nodes = sys::gres_job_state_t_node_cnt(request) as usize;
            move_to_end(sys::gres_job_state_t_gres_bit_alloc(request), nodes, offset);
            move_to_end(
                sys::gres_job_state_t_gres_cnt_node_alloc(request),
                nodes,
                offset,
            );
            for array in amounts_by_node(request) {
                move_to_end(array, nodes, offset);
            }
        }
        result
    }
}

/// One allocation before Slurm has released the node.
struct Before {
    state: *mut gres_job_state_t,
    nodes: usize,
    /// Each array of [`amounts_by_node`], with its item for that node.
    dropped: Vec<(*mut *mut u64, *mut u64)>,
}

impl Before {
    unsafe fn new(state: *mut gres_job_state_t, offset: usize) -> Self {
        // SAFETY: as in `around_resize`.
        unsafe {
            let nodes = sys::gres_job_state_t_node_cnt(state) as usize;
            let arrays = amounts_by_node(state).into_iter();
            let arrays = arrays.filter(|array| !array.is_null() && offset < nodes);
            Self {
                state,
                nodes,
                dropped: arrays.map(|array| (array, *array.add(offset))).collect(),
            }
        }
    }

    unsafe fn close_gaps(&self, offset: usize) {
        // SAFETY: as in `around_resize`. Slurm frees no item past the new number of nodes.
        unsafe {
            if sys::gres_job_state_t_node_cnt(self.state) as usize == self.nodes {
                return;
            }
            for &(array, item) in &self.dropped {
                // A release that closes the gap itself has replaced the item.
                if *array.add(offset) == item {
                    move_to_end(array, self.nodes, offset);
                    sys::slurm_xfree(array.add(self.nodes - 1).cast());
                }
            }
        }
    }
}

/// What the job, and what its steps, hold of each card of each node.
#[cfg(slurm_since_23_11_0)]
unsafe fn amounts_by_node(state: *mut gres_job_state_t) -> Vec<*mut *mut u64> {
    // SAFETY: as in `around_resize`.
    unsafe {
        vec![
            sys::gres_job_state_t_gres_per_bit_alloc(state),
            sys::gres_job_state_t_gres_per_bit_step_alloc(state),
        ]
    }
}

#[cfg(not(slurm_since_23_11_0))]
unsafe fn amounts_by_node(_state: *mut gres_job_state_t) -> Vec<*mut *mut u64> {
    Vec::new()
}

unsafe fn move_to_end<T>(array: *mut T, length: usize, offset: usize) {
    if !array.is_null() && offset < length {
        // SAFETY: as in `around_resize`.
        let items = unsafe { std::slice::from_raw_parts_mut(array, length) };
        items[offset..].rotate_left(1);
    }
}
