//! What makes a stock Slurm treat `gpu_mem` rightly. Each file mends one symptom, and acts only in
//! the releases that have it. docs/versions.md describes them for administrators.

mod bare_count;
mod cards_in_gres_used;
#[cfg(not(slurm_since_23_11_5))]
mod freed_shared_cards;
mod lowered_counts;
mod missing_nvml_plugin;
#[cfg(not(slurm_since_23_2_2))]
mod requeued_jobs;
mod shrunk_jobs;
#[cfg(not(slurm_since_24_11_1))]
mod unregistered_nodes;
#[cfg(not(slurm_since_23_2_0))]
mod unsaved_cards;
mod untied_copies;

pub(super) use bare_count::{
    tell_stepd_gres_is_shared, tell_stepmgr_gres_is_shared, tie_older_nodes,
};
pub(super) use cards_in_gres_used::show_mib_in_use;
#[cfg(not(slurm_since_23_11_5))]
pub(super) use freed_shared_cards::keep_shared_cards_taken;
pub(super) use lowered_counts::{cut_saved_pools, let_pools_change, without_limit};
pub(super) use missing_nvml_plugin::offer_nvml_placeholder;
pub(super) use shrunk_jobs::around_resize;
#[cfg(not(slurm_since_24_11_1))]
pub(super) use unregistered_nodes::must_wait_for_node;
#[cfg(not(slurm_since_23_2_0))]
pub(super) use unsaved_cards::around_putting_back;
pub(super) use untied_copies::tie_copy;

use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};

use gpu_mem_model::{Error, Result};

use super::conf::Conf;
use super::sys;

/// Why `gpu_mem` could not be declared to the controller, the last time that it loaded the plugin.
static NOT_DECLARED: Mutex<Option<Error>> = Mutex::new(None);

/// # Safety
/// This is slurmctld, after it has set up GRES and before it builds its nodes.
pub(super) unsafe fn prepare_controller(conf: Conf) {
    // SAFETY: the caller's promise.
    let declared = unsafe { bare_count::declare_shared(conf) };
    if let Err(error) = &declared {
        log::error!("{error}");
    }
    *NOT_DECLARED.lock().unwrap_or_else(PoisonError::into_inner) = declared.err();
}

/// Refuses if the controller does not know that `gpu_mem` is shared, as a share would then be unsafe.
pub fn check_controller() -> Result {
    let error = NOT_DECLARED.lock().unwrap_or_else(PoisonError::into_inner);
    error.clone().map_or(Ok(()), Err)
}

/// Around a test that would start the job on some of `nodes`, now or through backfill.
///
/// # Safety
/// These are the arguments of `select_g_job_test`, under the job and node write locks.
#[allow(unused_variables)]
pub(super) unsafe fn around_start(
    job: *mut sys::job_record_t,
    nodes: *mut sys::bitstr_t,
    test: impl FnOnce() -> c_int,
) -> c_int {
    #[cfg(not(slurm_since_23_2_2))]
    // SAFETY: the caller's promise.
    unsafe {
        requeued_jobs::drop_old_allocation(job);
    }
    #[cfg(not(slurm_since_24_11_1))]
    // SAFETY: the caller's promise.
    let test = || unsafe { unregistered_nodes::wake_on_failure(job, nodes, test) };
    test()
}

#[cfg(slurm_since_23_11_5)]
pub(super) unsafe fn keep_shared_cards_taken(_node_gres: *mut sys::xlist) {}

#[cfg(slurm_since_24_11_1)]
pub(super) unsafe fn must_wait_for_node(
    _job_gres: *mut sys::xlist,
    _node_gres: *mut sys::xlist,
) -> bool {
    false
}

#[cfg(slurm_since_23_2_0)]
pub(super) unsafe fn around_putting_back(
    _request: *mut sys::xlist,
    _node_offset: usize,
    _node_name: *mut std::ffi::c_char,
    allocate: impl FnOnce() -> c_int,
) -> c_int {
    allocate()
}
