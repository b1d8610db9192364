//! The hooks of a cli_filter plugin. srun, sbatch and salloc call them, as the user.

use std::ffi::c_int;

use gpu_mem_model::Result;

use crate::slurm::conf::Conf;
use crate::slurm::options::Options;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::sys::{self, ERROR, SUCCESS};

pub trait CliFilterPlugin {
    fn before_options();

    /// An error is shown to the user, and nothing is submitted. `component` counts the parts of a
    /// heterogeneous job from 0.
    fn before_submit(options: &mut Options, component: u32, conf: Conf) -> Result;
}

/// Before the command reads the options of a new job, and of each further component. Not for a step.
pub fn set_defaults<P: CliFilterPlugin>(_options: *mut sys::slurm_opt_t, _early: bool) -> c_int {
    catch_panics("setup_defaults", (), P::before_options);
    SUCCESS
}

/// Once for each component of the job, after the command has read options from every source.
pub unsafe fn before_submit<P: CliFilterPlugin>(
    options: *mut sys::slurm_opt_t,
    component: c_int,
) -> c_int {
    // SAFETY: the command passes its options, and waits. It loads its config only once.
    let (mut options, conf) = unsafe { (Options::new(options), Conf::stable()) };
    catch_panics("pre_submit", ERROR, || {
        match P::before_submit(&mut options, component.try_into().unwrap_or(0), conf) {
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
