//! The threads that mend what no hook can reach.

use std::sync::OnceLock;
use std::thread;

use gpu_mem_model::{Error, Result, error};

use crate::slurm::locks::Locks;
use crate::slurm::node_table::NodeTable;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::sys;

/// The first failure of any of them.
static FAILURE: OnceLock<Error> = OnceLock::new();

/// Proof that the code runs on a thread of ours in slurmctld, and holds none of its locks.
pub struct OwnThread(());

/// A thread that cannot start, or that panics, makes [`check`] fail from then on.
///
/// # Safety
/// This is slurmctld.
pub unsafe fn spawn(name: &'static str, work: fn(&mut OwnThread)) {
    let run = move || {
        let has_returned = catch_panics(name, false, || {
            work(&mut OwnThread(()));
            true
        });
        if !has_returned {
            fail(error!(
                Daemon,
                "slurmctld's thread {name} ended with an internal error", "restart slurmctld"
            ));
        }
    };
    if let Err(why) = thread::Builder::new().name(name.to_owned()).spawn(run) {
        fail(error!(
            Daemon,
            "slurmctld could not start its thread {name}: {why}", "restart slurmctld"
        ));
    }
}

fn fail(error: Error) {
    log::error!("{error}");
    FAILURE.get_or_init(|| error);
}

pub fn check() -> Result {
    FAILURE.get().map_or(Ok(()), |error| Err(error.clone()))
}

impl OwnThread {
    /// Borrowing the thread keeps `act` from taking any further lock.
    pub fn with_locks<T>(&mut self, levels: sys::slurmctld_lock_t, act: impl FnOnce() -> T) -> T {
        // SAFETY: this type's promise.
        let _held = unsafe { Locks::take(levels) };
        act()
    }

    pub fn with_nodes_locked_for_writing<T>(&mut self, change: impl FnOnce(NodeTable) -> T) -> T {
        let levels = sys::slurmctld_lock_t {
            conf: sys::READ_LOCK,
            node: sys::WRITE_LOCK,
            ..Default::default()
        };
        // SAFETY: the lock is held until `change` returns.
        self.with_locks(levels, || change(unsafe { NodeTable::locked() }))
    }

    /// Passes on the waiting jobs in which the member `gres_list` is set, under this level of job lock.
    #[cfg(not(slurm_since_23_2_2))]
    pub fn with_waiting_jobs<T>(
        &mut self,
        job_lock: u32,
        gres_list: unsafe extern "C" fn(*const sys::job_record_t) -> *mut sys::xlist,
        act: impl FnOnce(Vec<*mut sys::job_record_t>) -> T,
    ) -> T {
        let levels = sys::slurmctld_lock_t {
            conf: sys::READ_LOCK,
            job: job_lock,
            ..Default::default()
        };
        // SAFETY: under the job lock, the list is null or holds job records.
        self.with_locks(levels, || unsafe {
            let mut jobs = crate::slurm::list::items(sys::job_list);
            jobs.retain(|&job| {
                sys::job_record_t_job_state(job) & sys::JOB_STATE_BASE == sys::JOB_PENDING
                    && !gres_list(job).is_null()
            });
            act(jobs)
        })
    }
}
