//! Before 23.02.2, a requeued job keeps its old, emptied list of GRES if its node goes down
//! before it has finished there. Its next run then gets no GPU variables and no guard, and what
//! it was allocated is never freed (SchedMD bug 16121).
//!
//! No hook has the job's record at that point, and a GRES hook can run while the job list is
//! locked. So a thread drops those lists, mostly while the job is still completing.

use std::sync::Once;
use std::time::Duration;
use std::{ptr, thread};

use super::threads::{self, OwnThread};
use crate::slurm::{list, sys};

const PAUSE: Duration = Duration::from_millis(100);

/// # Safety
/// This is slurmctld.
pub unsafe fn start() {
    // The controller can load our plugin more than once.
    static STARTED: Once = Once::new();
    // SAFETY: the caller's promise.
    STARTED.call_once(|| unsafe { threads::spawn("gpu_mem_requeue", watch) });
}

fn watch(thread: &mut OwnThread) {
    let allocation = sys::job_record_t_gres_list_alloc;
    loop {
        thread::sleep(PAUSE);
        if thread.with_waiting_jobs(sys::READ_LOCK, allocation, |jobs| !jobs.is_empty()) {
            thread.with_waiting_jobs(sys::WRITE_LOCK, allocation, |jobs| {
                for job in jobs {
                    // SAFETY: under the write lock.
                    unsafe { drop_lists(job) };
                }
            });
        }
    }
}

/// The nodes got their GRES back when the job was requeued. Steps that have yet to end lose their
/// lists too, or each would log an error.
///
/// # Safety
/// `job` is a job record, under the job write lock.
unsafe fn drop_lists(job: *mut sys::job_record_t) {
    // SAFETY: the caller's promise. Each list is owned by its record, which then forgets it.
    unsafe {
        for step in list::items(sys::job_record_t_step_list(job)) {
            let gres = sys::step_record_t_gres_list_alloc(step);
            if !gres.is_null() {
                sys::slurm_list_destroy(gres);
                sys::step_record_t_set_gres_list_alloc(step, ptr::null_mut());
            }
        }
        sys::slurm_list_destroy(sys::job_record_t_gres_list_alloc(job));
        sys::job_record_t_set_gres_list_alloc(job, ptr::null_mut());
    }
}
