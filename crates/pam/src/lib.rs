//! `pam_gpu_mem.so`: a session module that gives a login the card and the guard of the job into
//! which pam_slurm_adopt has put it. It only sets variables, and has no say in who may log in.

// It stands between libpam's C and the rest.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpu_mem_inside::job::Job;
use gpu_mem_limits::Environment;

/// From Linux-PAM's _pam_types.h: the module's result does not count.
const PAM_IGNORE: c_int = 25;

// By its soname, so that the build needs no development package.
#[link(name = "libpam.so.0", modifiers = "+verbatim")]
unsafe extern "C" {
    fn pam_getenv(handle: *mut c_void, name: *const c_char) -> *const c_char;
    fn pam_putenv(handle: *mut c_void, setting: *const c_char) -> c_int;
}

/// The variables that the login will start with, behind the handle of a running hook.
struct Session(*mut c_void);

impl Session {
    /// `NAME=VALUE` sets a variable, and `NAME` alone removes it.
    fn put(&mut self, setting: &str) {
        if let Ok(setting) = CString::new(setting) {
            // SAFETY: the handle is live, and libpam copies the text.
            unsafe { pam_putenv(self.0, setting.as_ptr()) };
        }
    }
}

impl Environment for Session {
    fn get(&self, name: &str) -> Option<String> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is live, and the answer is null or a C string, which is copied at once.
        let value = unsafe { CStr::from_ptr(pam_getenv(self.0, name.as_ptr()).as_ref()?) };
        Some(value.to_string_lossy().into_owned())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.put(&format!("{name}={value}"));
    }

    fn unset(&mut self, name: &str) {
        self.put(name);
    }
}

/// sshd, as root, after pam_slurm_adopt has named the job in `SLURM_JOB_ID`.
#[unsafe(no_mangle)]
extern "C" fn pam_sm_open_session(
    handle: *mut c_void,
    _flags: c_int,
    _count: c_int,
    _arguments: *const *const c_char,
) -> c_int {
    let mut session = Session(handle);
    let _ = catch_unwind(AssertUnwindSafe(|| {
        let id = session.get("SLURM_JOB_ID").and_then(|id| id.parse().ok());
        if let Some(job) = id.and_then(Job::with_id) {
            gpu_mem_limits::admit(&job, &mut session);
        }
    }));
    PAM_IGNORE
}

#[unsafe(no_mangle)]
extern "C" fn pam_sm_close_session(
    _handle: *mut c_void,
    _flags: c_int,
    _count: c_int,
    _arguments: *const *const c_char,
) -> c_int {
    PAM_IGNORE
}
