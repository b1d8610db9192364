//! The hooks of a SPANK plugin.

use std::ffi::{CStr, c_char, c_int};

use gpu_mem_model::Result;

use crate::slurm::conf::Conf;
use crate::slurm::memory::owned;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::spank::Context;
use crate::slurm::sys::{self, ERROR, SUCCESS};

/// All in slurmstepd, as root.
pub trait SpankPlugin {
    /// The step has its cgroup, and no task yet.
    fn step_begins(context: &Context, conf: Conf);

    /// The step's processes have ended, and it still has its cgroup.
    fn step_ends(context: &Context, conf: Conf);

    fn task_exit(context: &Context, conf: Conf);
}

/// An option that we add to the commands, and what it does in a step.
pub trait SpankOption {
    const NAME: &CStr;
    const ARGUMENT: &CStr;
    const USAGE: &CStr;

    /// In the command. An error is shown to the user, and nothing is submitted.
    fn given(value: &str) -> Result;

    /// In slurmstepd, as root.
    fn step_begins(context: &Context);

    fn task_exit(context: &Context, conf: Conf);
}

/// Any process that loads the plugin. A command calls it as the user, before it reads its options.
pub unsafe fn init<P: SpankPlugin, O: SpankOption>(
    context: sys::spank_t,
    _count: c_int,
    _arguments: *mut *mut c_char,
) -> c_int {
    let mut option = sys::spank_option {
        name: O::NAME.as_ptr().cast_mut(),
        arginfo: O::ARGUMENT.as_ptr().cast_mut(),
        usage: O::USAGE.as_ptr().cast_mut(),
        has_arg: 1,
        val: 0,
        cb: Some(take_option::<O>),
    };
    // SAFETY: the context is this hook's, Slurm copies the option, and slurmstepd never loads its config again.
    unsafe {
        sys::spank_option_register(context, &mut option);
        if sys::spank_remote(context) == 1 {
            let (context, conf) = (Context::new(context), Conf::stable());
            catch_panics("spank_init", (), || P::step_begins(&context, conf));
            catch_panics("spank_init", (), || O::step_begins(&context));
        }
    }
    SUCCESS
}

unsafe extern "C" fn take_option<O: SpankOption>(
    _: c_int,
    value: *const c_char,
    is_remote: c_int,
) -> c_int {
    if is_remote != 0 {
        return SUCCESS;
    }
    // SAFETY: the value is null or a string.
    let value = unsafe { owned(value) };
    catch_panics("option", ERROR, || match O::given(&value) {
        Ok(()) => SUCCESS,
        Err(error) => {
            log::error!("--{}: {error}", O::NAME.to_string_lossy());
            ERROR
        }
    })
}

/// slurmstepd, as root, as each task ends. It never fails the job.
pub unsafe fn task_exit<P: SpankPlugin, O: SpankOption>(
    context: sys::spank_t,
    _count: c_int,
    _arguments: *mut *mut c_char,
) -> c_int {
    // SAFETY: the context is this hook's, and slurmstepd never loads its config again.
    let (context, conf) = unsafe { (Context::new(context), Conf::stable()) };
    catch_panics("task_exit", (), || P::task_exit(&context, conf));
    catch_panics("task_exit", (), || O::task_exit(&context, conf));
    SUCCESS
}

/// Any process that has loaded the plugin, as it ends. It never fails the job.
pub unsafe fn exit<P: SpankPlugin>(
    context: sys::spank_t,
    _count: c_int,
    _arguments: *mut *mut c_char,
) -> c_int {
    // SAFETY: the context is this hook's, and slurmstepd never loads its config again.
    unsafe {
        if sys::spank_remote(context) == 1 {
            let (context, conf) = (Context::new(context), Conf::stable());
            catch_panics("spank_exit", (), || P::step_ends(&context, conf));
        }
    }
    SUCCESS
}
