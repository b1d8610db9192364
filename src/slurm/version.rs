//! What differs between Slurm's releases, beyond the layouts in slurm-headers/.

use std::ffi::{c_char, c_int};
use std::ptr;

use super::edge::hooks;
use super::{ERROR, sys};
use crate::gres::prolog;
use crate::job_submit;

const fn since(major: u32, minor: u32) -> bool {
    sys::SLURM_VERSION_NUMBER >= (major << 16 | minor << 8)
}

/// What precedes a GRES in a TRES list.
pub const GRES_PREFIX: &str = if since(23, 11) { "gres/" } else { "gres:" };

/// Before 23.11 the controller frees only the per-node part of a shared GRES.
pub const COUNTS_SHARES_PER_TASK: bool = since(23, 11);

/// Before 23.11 a task with any binding skips the hook of every GRES but `gpu` and `nic`.
pub const BINDS_ANY_GRES: bool = since(23, 11);

/// gres.conf's `Flags=env_uuid`, from 26.05.
#[cfg(slurm_uuid_flag)]
pub const UUID_FLAG: Option<u32> = Some(sys::GRES_CONF_UUID);
#[cfg(not(slurm_uuid_flag))]
pub const UUID_FLAG: Option<u32> = None;

/// Whether Slurm names a record by its `unique_id`, if it has one. Before that flag, always.
pub fn uses_unique_id(flags: u32) -> bool {
    UUID_FLAG.is_none_or(|flag| flags & flag != 0)
}

#[cfg(slurm_frees_shared_cards)]
#[path = "bug_19110.rs"]
pub mod bug_19110;

/// Slurm 23.11.5 mended it.
#[cfg(not(slurm_frees_shared_cards))]
pub mod bug_19110 {
    use super::sys;

    pub unsafe fn mark_shared_cards() {}

    pub fn misses_some_job_ends() -> bool {
        false
    }

    pub unsafe fn forbids_resize(_: *const sys::job_record_t) -> bool {
        false
    }
}

#[cfg(slurm_keeps_requeued_gres)]
#[path = "bug_16121.rs"]
pub mod bug_16121;

/// Slurm 23.02.2 mended it.
#[cfg(not(slurm_keeps_requeued_gres))]
pub mod bug_16121 {
    pub fn watch_requeued_jobs() -> bool {
        true
    }
}

#[cfg(slurm_forgets_cards)]
#[path = "bug_14557.rs"]
pub mod bug_14557;

/// Slurm 23.02 mended it.
#[cfg(not(slurm_forgets_cards))]
pub mod bug_14557 {
    pub fn watch_unheard_nodes() -> bool {
        true
    }
}

hooks! {
    #[cfg(slurm_prep_hooks)]
    fn gres_p_prep_build_env(job: *mut sys::gres_job_state_t)
        -> *mut sys::gres_prep_t, or ptr::null_mut() => {
        // SAFETY: Slurm's argument, passed on.
        unsafe { prolog::build(job) }
    }

    #[cfg(not(slurm_prep_hooks))]
    fn gres_p_epilog_build_env(job: *mut sys::gres_job_state_t)
        -> *mut sys::gres_prep_t, or ptr::null_mut() => {
        // SAFETY: Slurm's argument, passed on.
        unsafe { prolog::build(job) }
    }

    #[cfg(slurm_prep_hooks)]
    fn gres_p_prep_set_env(env: *mut *mut *mut c_char, job: *mut sys::gres_prep_t, node: c_int) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { prolog::set_env(env, job, node) }
    }

    #[cfg(not(slurm_prep_hooks))]
    fn gres_p_epilog_set_env(env: *mut *mut *mut c_char, job: *mut sys::gres_prep_t, node: c_int) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { prolog::set_env(env, job, node) }
    }

    /// Asks for data of a kind that Slurm does not know itself. We define none.
    #[cfg(slurm_info_hooks)]
    fn gres_p_get_job_info(
        _job: *mut sys::gres_job_state_t, _node: u32, _kind: u32, _answer: *mut libc::c_void,
    ) -> c_int, or ERROR => {
        libc::EINVAL
    }

    /// The same for a step.
    #[cfg(slurm_info_hooks)]
    fn gres_p_get_step_info(
        _step: *mut sys::gres_step_state_t, _node: u32, _kind: u32, _answer: *mut libc::c_void,
    ) -> c_int, or ERROR => {
        libc::EINVAL
    }

    /// The release that renamed the prolog's hooks also gave this one its message.
    #[cfg(slurm_prep_hooks)]
    fn job_modify(
        update: *mut sys::job_desc_msg_t, job: *mut sys::job_record_t, _user: u32,
        message: *mut *mut c_char,
    ) -> c_int, or ERROR => {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { job_submit::modify(update, job, message) }
    }

    #[cfg(not(slurm_prep_hooks))]
    fn job_modify(update: *mut sys::job_desc_msg_t, job: *mut sys::job_record_t, _user: u32)
        -> c_int, or ERROR => {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { job_submit::modify(update, job, ptr::null_mut()) }
    }
}
