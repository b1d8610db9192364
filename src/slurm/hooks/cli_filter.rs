//! The hooks of a cli_filter plugin. srun, sbatch and salloc call them, as the user.

use std::ffi::c_int;

use gpu_mem_model::Result;

use crate::slurm::options::Options;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::sys::{self, ERROR, SUCCESS};

pub trait CliFilterPlugin {
    /// An error is shown to the user, and nothing is submitted.
    fn before_submit(options: &mut Options) -> Result;
}

/// Before the command reads its options.
pub fn set_defaults(_options: *mut sys::slurm_opt_t, _early: bool) -> c_int {
    SUCCESS
}

/// Once for each component of the job, after the command has read options from every source.
pub unsafe fn before_submit<P: CliFilterPlugin>(
    options: *mut sys::slurm_opt_t,
    _component: c_int,
) -> c_int {
    // SAFETY: the command passes its options, and waits.
    let mut options = unsafe { Options::new(options) };
    catch_panics("pre_submit", ERROR, || {
        match P::before_submit(&mut options) {
            Ok(()) => SUCCESS,
            Err(error) => {
                log::error!("{error}");
                ERROR
            }
        }
    })
}

/// Once the job has an id.
pub fn after_submit(_component: c_int, _job: u32, _step: u32) {}
