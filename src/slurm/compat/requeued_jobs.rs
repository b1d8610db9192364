//! Before 23.02.2, a requeued job keeps its old, emptied list of GRES if its node goes down
//! before it has finished there. Its next run then gets no GPU variables and no guard, and what
//! it was allocated is never freed (SchedMD bug 16121).

use std::ptr;

use crate::slurm::{list, sys};

/// The nodes got their GRES back when the job was requeued. Steps that have yet to end lose their
/// lists too, or each would log an error.
///
/// # Safety
/// `job` is a job record, under the job write lock.
pub unsafe fn drop_old_allocation(job: *mut sys::job_record_t) {
    // SAFETY: the caller's promise. Each list is owned by its record, which then forgets it.
    unsafe {
        let allocation = sys::job_record_t_gres_list_alloc(job);
        let is_pending = sys::job_record_t_job_state(job) & sys::JOB_STATE_BASE == sys::JOB_PENDING;
        if allocation.is_null() || !is_pending {
            return;
        }
        for step in list::items(sys::job_record_t_step_list(job)) {
            list::destroy(sys::step_record_t_gres_list_alloc(step));
            sys::step_record_t_set_gres_list_alloc(step, ptr::null_mut());
        }
        list::destroy(allocation);
        sys::job_record_t_set_gres_list_alloc(job, ptr::null_mut());
    }
}
