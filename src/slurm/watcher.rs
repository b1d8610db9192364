//! What the threads that mend older Slurm have in common.

use std::sync::OnceLock;
use std::thread;

use crate::slurm::controller::Locks;
use crate::slurm::{list, sys};

/// A thread that lasts as long as slurmctld, which can load our plugin more than once.
pub(super) struct Watcher(OnceLock<bool>);

impl Watcher {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Starts it the first time. Returns whether it runs.
    pub(super) fn start(&self, name: &str, watch: fn()) -> bool {
        let thread = thread::Builder::new().name(name.to_owned());
        *self.0.get_or_init(|| thread.spawn(watch).is_ok())
    }
}

/// Passes on the waiting jobs in which the member `gres_list` is set, under this level of job lock.
pub(super) fn with_waiting_jobs<T>(
    job_lock: u32,
    gres_list: unsafe extern "C" fn(*const sys::job_record_t) -> *mut sys::xlist,
    act: impl FnOnce(Vec<*mut sys::job_record_t>) -> T,
) -> T {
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
                && !gres_list(job).is_null()
        });
        act(jobs)
    }
}
