//! The job_submit plugins that a site lists after ours. Such a plugin may add a share, or change a job's
//! partition or QOS, so we must decide after it. As Slurm loads each, we take its two functions and
//! leave ones that do nothing; our own hook then calls them in their order.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{PoisonError, RwLock};

use gpu_mem_model::GPU_MEM;

use crate::slurm::conf::Conf;
use crate::slurm::memory::name;
use crate::slurm::sys::{self, SUCCESS};

type Submit = unsafe extern "C" fn(*mut sys::job_desc_msg_t, u32, *mut *mut c_char) -> c_int;
#[cfg(slurm_since_23_2_0)]
type Modify = unsafe extern "C" fn(
    *mut sys::job_desc_msg_t,
    *mut sys::job_record_t,
    u32,
    *mut *mut c_char,
) -> c_int;
#[cfg(not(slurm_since_23_2_0))]
type Modify = unsafe extern "C" fn(*mut sys::job_desc_msg_t, *mut sys::job_record_t, u32) -> c_int;

/// As Slurm's table has them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Functions {
    submit: Submit,
    modify: Modify,
}

static TAKEN: RwLock<Vec<Functions>> = RwLock::new(Vec::new());

pub fn all() -> Vec<Functions> {
    TAKEN.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// As our plugin is loaded, which Slurm does anew for all of them together.
pub fn forget() {
    TAKEN
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .clear();
}

/// Takes the functions of a plugin that Slurm has just loaded, if it is such a one.
pub unsafe fn take(plugin: *const c_char, functions: *mut *mut c_void, names_size: usize) {
    // SAFETY: the name is null or a string.
    let Some(plugin) =
        unsafe { name(plugin) }.and_then(|plugin| plugin.strip_prefix("job_submit/"))
    else {
        return;
    };
    // SAFETY: slurmctld loads these plugins while nothing changes its config.
    let listed = unsafe { Conf::stable() }.settings().job_submit_plugins;
    let names = listed
        .split(',')
        .map(|name| name.trim_start_matches("job_submit/"));
    let mut later = names.skip_while(|&name| name != GPU_MEM).skip(1);
    let is_later = later.any(|name| name == plugin);
    if is_later && plugin != GPU_MEM && names_size == size_of::<Functions>() {
        let nothing = Functions {
            submit: [submit_nothing, sys::job_submit][0],
            modify: [modify_nothing, sys::job_modify][0],
        };
        // SAFETY: Slurm has filled both slots, and calls neither until all such plugins are loaded.
        let theirs = unsafe { functions.cast::<Functions>().replace(nothing) };
        TAKEN
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .push(theirs);
    }
}

impl Functions {
    pub unsafe fn submit(
        self,
        job: *mut sys::job_desc_msg_t,
        user: u32,
        message: *mut *mut c_char,
    ) -> c_int {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { (self.submit)(job, user, message) }
    }

    pub unsafe fn modify(
        self,
        update: *mut sys::job_desc_msg_t,
        job: *mut sys::job_record_t,
        user: u32,
        _message: *mut *mut c_char,
    ) -> c_int {
        // SAFETY: Slurm's arguments, passed on.
        unsafe {
            (self.modify)(
                update,
                job,
                user,
                #[cfg(slurm_since_23_2_0)]
                _message,
            )
        }
    }
}

unsafe extern "C" fn submit_nothing(
    _: *mut sys::job_desc_msg_t,
    _: u32,
    _: *mut *mut c_char,
) -> c_int {
    SUCCESS
}

unsafe extern "C" fn modify_nothing(
    _: *mut sys::job_desc_msg_t,
    _: *mut sys::job_record_t,
    _: u32,
    #[cfg(slurm_since_23_2_0)] _: *mut *mut c_char,
) -> c_int {
    SUCCESS
}
