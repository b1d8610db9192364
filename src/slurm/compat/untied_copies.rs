//! Before 25.05, the copies of nodes that backfill and preemption work on lose the tie between `gpu` and
//! `gpu_mem` (SchedMD bug 22235). A whole-GPU job then seems to fit on a shared card: jobs are preempted
//! for nothing, and its start is planned for a moment that never comes.

use crate::slurm::gres_state::{self, SharingNode};
use crate::slurm::sys;

/// # Safety
/// `copy` is null or a copy of a node's GRES that nothing else uses.
pub unsafe fn tie_copy(copy: *mut sys::xlist) {
    // SAFETY: the caller's promise. Both states are freed together, with their list.
    unsafe {
        let Some(SharingNode {
            gpu: Some(gpu),
            gpu_mem,
        }) = SharingNode::new(copy)
        else {
            return;
        };
        gres_state::set_tie(gpu.counts, Some(gpu_mem));
        gres_state::set_tie(gpu_mem.counts, Some(gpu));
    }
}
