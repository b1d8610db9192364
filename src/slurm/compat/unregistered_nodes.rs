//! Before 24.11.1, a new controller can schedule a node that has not yet registered again: after a
//! takeover, once a job ends there, or if it is dynamic or asleep. It then goes by the node's count and not
//! by its cards, so jobs land on one card, or start with none. So they wait for the node.

use std::ffi::c_int;

use crate::slurm::bitmap::{Bitmap, OwnedBitmap};
use crate::slurm::gres_state::{self, GPU_ID, GPU_MEM_ID, SharingNode};
use crate::slurm::node_table::NodeTable;
use crate::slurm::sys;

/// # Safety
/// `job_gres` is null or what a job requests, under the job lock.
unsafe fn asks_for_cards(job_gres: *mut sys::xlist) -> bool {
    // SAFETY: the caller's promise.
    [*GPU_ID, *GPU_MEM_ID]
        .iter()
        .any(|&id| !unsafe { gres_state::with_id(job_gres, id) }.is_empty())
}

/// # Safety
/// The lists are null, or what a job requests and what a node has, under their locks.
pub unsafe fn must_wait_for_node(job_gres: *mut sys::xlist, node_gres: *mut sys::xlist) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        !job_gres.is_null()
            && is_unregistered(SharingNode::new(node_gres))
            && asks_for_cards(job_gres)
    }
}

pub(super) fn is_unregistered(node: Option<SharingNode>) -> bool {
    node.is_some_and(|node| node.gpu_mem.registered_count().is_none())
}

/// Slurm wakes a node only for a job that it has placed there.
///
/// # Safety
/// `test` would start `job` on some of `nodes`, under the job and node write locks.
pub unsafe fn wake_on_failure(
    job: *mut sys::job_record_t,
    nodes: *mut sys::bitstr_t,
    test: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let nodes =
            Bitmap::new(nodes).filter(|_| asks_for_cards(sys::job_record_t_gres_list_req(job)));
        // The test clears bits.
        let nodes = nodes.map(OwnedBitmap::copy_of);
        let result = test();
        if let Some(nodes) = nodes.filter(|_| result != sys::SUCCESS) {
            for node in NodeTable::locked().nodes() {
                if sys::sleeps_in_service(node.record)
                    && nodes.get().contains(node.index)
                    && is_unregistered(node.sharing())
                {
                    sys::ask_to_power_up(node.record);
                }
            }
        }
        result
    }
}
