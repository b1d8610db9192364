//! What makes a stock Slurm treat `gpu_mem` rightly. Each file mends one symptom, and is compiled
//! only for the releases that have it. docs/versions.md describes them for administrators.

mod bare_count;
#[cfg(not(slurm_since_23_11_5))]
mod freed_shared_cards;
mod missing_nvml_plugin;
#[cfg(not(slurm_since_23_2_2))]
mod requeued_jobs;
mod threads;
#[cfg(not(slurm_since_23_2_0))]
mod unregistered_nodes;

pub(super) use bare_count::tell_stepd_gres_is_shared;
#[cfg(not(slurm_since_23_11_5))]
pub(super) use freed_shared_cards::{is_running_share, keep_shared_cards_taken};
pub(super) use missing_nvml_plugin::offer_nvml_placeholder;

use std::sync::{Mutex, PoisonError};

use gpu_mem_model::{Error, Result};

use super::conf::Conf;

/// Why `gpu_mem` could not be declared to the controller, the last time that it loaded the plugin.
static NOT_DECLARED: Mutex<Option<Error>> = Mutex::new(None);

/// # Safety
/// This is slurmctld, after it has set up GRES and before it builds its nodes.
pub(super) unsafe fn prepare_controller(conf: Conf) {
    // SAFETY: the caller's promise.
    let declared = unsafe { bare_count::declare_shared(conf) };
    if let Err(error) = &declared {
        log::error!("{error}");
    } else {
        #[cfg(not(slurm_since_23_2_2))]
        // SAFETY: the caller's promise.
        unsafe {
            requeued_jobs::start();
        }
        #[cfg(not(slurm_since_23_2_0))]
        // SAFETY: the caller's promise.
        unsafe {
            unregistered_nodes::start();
        }
    }
    *NOT_DECLARED.lock().unwrap_or_else(PoisonError::into_inner) = declared.err();
}

/// Refuses if any of the controller's mends is not in place, as a share would then be unsafe.
pub fn check_controller() -> Result {
    match &*NOT_DECLARED.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(error) => Err(error.clone()),
        None => threads::check(),
    }
}

#[cfg(slurm_since_23_11_5)]
pub(super) unsafe fn keep_shared_cards_taken() {}

#[cfg(slurm_since_23_11_5)]
pub(super) unsafe fn is_running_share(_job: *const super::sys::job_record_t) -> bool {
    false
}
