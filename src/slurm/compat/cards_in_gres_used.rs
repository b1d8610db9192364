//! Slurm prints the use of each card only for `shard` and `mps`. For `gpu_mem`, `GresUsed` would count cards.

use std::ffi::c_char;

use gpu_mem_model::report::gres_used::{CardMemory, with_memory};

use crate::slurm::gres_state::SharingNode;
use crate::slurm::memory::TextField;
use crate::slurm::sys;

/// # Safety
/// `node_gres` is null or a node's GRES, under the node lock, and `text` is Slurm's account of it.
pub unsafe fn show_mib_in_use(node_gres: *mut sys::xlist, text: &mut *mut c_char) {
    // SAFETY: the caller's promise.
    let (node, mut text) = unsafe { (SharingNode::new(node_gres), TextField::new(text)) };
    let Some(SharingNode { gpu, gpu_mem }) = node.filter(|node| node.gpu_mem.has_known_cards())
    else {
        return;
    };
    // A count with no type leaves its cards none.
    let typed = gpu.filter(|gpu| gpu.types().len() == gpu_mem.pools().len());
    let amounts = gpu_mem.in_use().iter().zip(gpu_mem.pools());
    let cards: Vec<_> = (typed.unwrap_or(gpu_mem).types().zip(amounts))
        .map(|(gpu_type, (&used, &pool))| CardMemory {
            gpu_type,
            used,
            pool,
        })
        .collect();
    let rewritten = with_memory(&text.get().unwrap_or_default(), &cards);
    text.set(Some(&rewritten));
}
