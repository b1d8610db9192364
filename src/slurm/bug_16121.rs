//! Before 23.02.2, a requeued job keeps its old, emptied list of GRES if its node goes down
//! before it has finished there. Its next run then gets no GPU variables and no guard, and what
//! it was allocated is never freed (SchedMD bug 16121).
//!
//! No hook has the job's record at that point, and a GRES hook can run while the job list is
//! locked. So a thread drops those lists, mostly while the job is still completing.

use std::sync::OnceLock;
use std::time::Duration;
use std::{ptr, thread};

use crate::slurm::controller::Locks;
use crate::slurm::{list, sys};

const PAUSE: Duration = Duration::from_millis(100);

/// Starts the thread, once for the life of slurmctld. Returns whether it runs.
pub fn watch_requeued_jobs() -> bool {
    static RUNS: OnceLock<bool> = OnceLock::new();
    *RUNS.get_or_init(|| {
        let thread = thread::Builder::new().name("gpu_mem_requeue".to_owned());
        thread.spawn(watch).is_ok()
    })
}

fn watch() {
    loop {
        thread::sleep(PAUSE);
        if with_stale_jobs(sys::READ_LOCK, |jobs| !jobs.is_empty()) {
            with_stale_jobs(sys::WRITE_LOCK, |jobs| {
                // SAFETY: under the write lock.
                jobs.into_iter().for_each(|job| unsafe { drop_lists(job) });
            });
        }
    }
}

/// Passes on the waiting jobs that still have an allocation's list.
fn with_stale_jobs<T>(job_lock: u32, act: impl FnOnce(Vec<*mut sys::job_record_t>) -> T) -> T {
    let _held = Locks::take(sys::slurmctld_lock_t {
        conf: sys::READ_LOCK,
        job: job_lock,
        ..Default::default()
    });
    // SAFETY: under the job lock, the list is null or holds job records.
    unsafe {
        let mut jobs = list::items(sys::job_list);
        jobs.retain(|&job| {
            sys::job_record_t_job_state(job) & sys::JOB_STATE_BASE == sys::JOB_PENDING
                && !sys::job_record_t_gres_list_alloc(job).is_null()
        });
        act(jobs)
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
