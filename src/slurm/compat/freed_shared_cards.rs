//! Before 23.11.5, the end of any one share clears its card's "in use" bit, and the next
//! whole-GPU job lands beside the other shares (SchedMD bug 19110).

use crate::slurm::gres_state::SharingNode;
use crate::slurm::sys;

/// Sets the bit of every card that still holds a share.
///
/// # Safety
/// `node_gres` is null or the GRES of a node or of a copy, under the node write lock.
pub unsafe fn keep_shared_cards_taken(node_gres: *mut sys::xlist) {
    // SAFETY: the caller's promise.
    let Some(SharingNode { gpu_mem, .. }) = (unsafe { SharingNode::new(node_gres) }) else {
        return;
    };
    let cards = gpu_mem.taken().map_or(0, |taken| taken.size());
    for (card, &mib) in gpu_mem.in_use().iter().enumerate().take(cards) {
        if mib > 0 {
            // SAFETY: the caller's promise, and the bit is in range.
            unsafe {
                sys::slurm_bit_set(
                    sys::gres_node_state_t_gres_bit_alloc(gpu_mem.counts),
                    card as i64,
                )
            };
        }
    }
}
