//! Before 23.11.5, the end of any one share clears its card's "in use" bit, and the next
//! whole-GPU job lands beside the other shares (SchedMD bug 19110).

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::request::mentions;

use crate::slurm::bitmap::Bitmap;
use crate::slurm::memory::{slice, text};
use crate::slurm::node_table::NodeTable;
use crate::slurm::sys;

/// Sets the bit of every card that still holds a share. Outside slurmctld it does nothing.
///
/// # Safety
/// In slurmctld the node lock is held, for writing if a job has just been freed. At any
/// other time every such bit is already set, so nothing is written.
pub unsafe fn keep_shared_cards_taken() {
    // SAFETY: the caller's promise; the topo arrays have one item for each card.
    unsafe {
        if !sys::slurm_running_in_slurmctld() {
            return;
        }
        for (_, gpu_mem) in NodeTable::locked().gpu_mem_nodes() {
            let bits = sys::gres_node_state_t_gres_bit_alloc(gpu_mem.counts);
            let Some(in_use) = Bitmap::new(bits) else {
                continue;
            };
            let allocated = sys::gres_node_state_t_topo_gres_cnt_alloc(gpu_mem.counts);
            let allocated = slice(allocated, gpu_mem.pools().len().min(in_use.size()));
            for (card, &mib) in allocated.iter().enumerate() {
                if mib > 0 && !in_use.contains(card) {
                    sys::slurm_bit_set(bits, card as i64);
                }
            }
        }
    }
}

/// Such a job must not be resized: that frees its share after our hook has run, not before.
///
/// # Safety
/// `job` is a job record, under the job lock.
pub unsafe fn is_running_share(job: *const sys::job_record_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        sys::job_record_t_job_state(job) & sys::JOB_STATE_BASE != sys::JOB_PENDING
            && text(sys::job_record_t_tres_per_node(job))
                .is_some_and(|list| mentions(&list, GPU_MEM))
    }
}
