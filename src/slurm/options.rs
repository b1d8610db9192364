//! The options of srun, sbatch or salloc, by their long names.

use std::marker::PhantomData;

use gpu_mem_model::{Result, quoted, refuse};

use super::memory::{c_string, take_text};
use super::sys;

pub struct Options<'a>(*mut sys::slurm_opt_t, PhantomData<&'a mut ()>);

impl Options<'_> {
    /// # Safety
    /// `options` is the command's options, which nothing else uses while the result lives.
    pub(super) unsafe fn new(options: *mut sys::slurm_opt_t) -> Self {
        Self(options, PhantomData)
    }

    /// `None` if the option is not set, or this Slurm or this command has no such option.
    pub fn get(&self, name: &str) -> Option<String> {
        let name = c_string(name);
        // SAFETY: promised to `new`; the getter returns a copy for us to free.
        unsafe {
            if !sys::slurm_option_isset(self.0, name.as_ptr()) {
                return None;
            }
            take_text(sys::slurm_option_get(self.0, name.as_ptr()))
        }
    }

    /// Only srun's getter for this option returns anything.
    pub fn is_srun(&self) -> bool {
        // SAFETY: as in `get`.
        unsafe { take_text(sys::slurm_option_get(self.0, c"jobid".as_ptr())) }.is_some()
    }

    /// An empty value clears the option.
    pub fn set(&mut self, name: &str, value: &str) -> Result {
        let (c_name, c_value) = (c_string(name), c_string(value));
        // SAFETY: promised to `new`; Slurm copies the value.
        let done = unsafe {
            if value.is_empty() {
                sys::slurm_option_reset(self.0, c_name.as_ptr())
            } else {
                sys::slurm_option_set(self.0, c_name.as_ptr(), c_value.as_ptr(), false)
                    == sys::SUCCESS
            }
        };
        if !done {
            let value = quoted(value);
            refuse!(
                Request,
                "Slurm did not accept --{name}={value}",
                "see its own message above"
            );
        }
        Ok(())
    }
}
