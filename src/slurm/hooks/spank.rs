//! The hooks of a SPANK plugin.

use std::ffi::{c_char, c_int};

use crate::slurm::conf::Conf;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::spank::Context;
use crate::slurm::sys::{self, SUCCESS};

pub trait SpankPlugin {
    fn task_exit(context: &Context, conf: Conf);
}

/// slurmstepd, as root, as each task ends. It never fails the job.
pub unsafe fn task_exit<P: SpankPlugin>(
    context: sys::spank_t,
    _count: c_int,
    _arguments: *mut *mut c_char,
) -> c_int {
    // SAFETY: the context is this hook's, and slurmstepd never loads its config again.
    let (context, conf) = unsafe { (Context::new(context), Conf::stable()) };
    catch_panics("task_exit", (), || P::task_exit(&context, conf));
    SUCCESS
}
