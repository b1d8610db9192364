//! An environment that Slurm is building. Its contents come from the user.

use std::ffi::c_char;

use super::memory::{c_string, text};
use super::sys;

pub struct Environment<'a>(&'a mut *mut *mut c_char);

impl Environment<'_> {
    /// # Safety
    /// `env` points to null or to an environment array from Slurm's allocator, which
    /// nothing else uses while the result lives.
    pub(super) unsafe fn new(env: *mut *mut *mut c_char) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { &mut *env })
    }

    pub fn get(&self, name: &str) -> Option<String> {
        // SAFETY: promised to `new`; Slurm takes a null array, and the value is copied.
        unsafe { text(sys::slurm_getenvp(*self.0, c_string(name).as_ptr())).map(Into::into) }
    }

    pub fn set(&mut self, name: &str, value: &str) {
        let (name, value) = (c_string(name), c_string(value));
        // SAFETY: promised to `new`; Slurm copies both strings.
        unsafe { sys::slurm_env_array_overwrite(self.0, name.as_ptr(), value.as_ptr()) };
    }

    pub fn set_all(&mut self, variables: &[(&str, String)]) {
        for (name, value) in variables {
            self.set(name, value);
        }
    }

    pub fn unset(&mut self, name: &str) {
        // SAFETY: promised to `new`; Slurm takes a null array.
        unsafe { sys::slurm_unsetenvp(*self.0, c_string(name).as_ptr()) }
    }
}
