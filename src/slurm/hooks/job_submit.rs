//! The hooks of a job_submit plugin. slurmctld calls them, as SlurmUser.

use std::ffi::{c_char, c_int};
use std::ptr;

use gpu_mem_model::request::mentions;
use gpu_mem_model::{GPU_MEM, Result};

use super::later_plugins;
use super::scheduler::{self, SchedulerPlugin};
use crate::slurm::accounting::Accounts;
use crate::slurm::conf::Conf;
use crate::slurm::job_desc::JobDesc;
use crate::slurm::job_record::Job;
use crate::slurm::memory::TextField;
use crate::slurm::node_table::NodeTable;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::partitions::PartitionTable;
use crate::slurm::sys::{self, ERROR, SUCCESS};
use crate::slurm::{compat, self_check};

/// What the controller holds locked while it calls a hook.
#[derive(Clone, Copy)]
pub struct Controller<'a> {
    pub conf: Conf<'a>,
    pub nodes: NodeTable<'a>,
    pub partitions: PartitionTable<'a>,
}

impl Controller<'_> {
    /// `None` where the site enforces no limits. Drop it before asking again.
    pub fn lock_accounts(self) -> Option<Accounts> {
        // SAFETY: Slurm takes these locks only after the hooks, and Lua's hook takes them too.
        unsafe { Accounts::lock(self.conf) }
    }
}

pub trait JobSubmitPlugin {
    /// Before the plugins that the site lists after ours, if it has any. The other two come after them.
    fn respell(job: &mut JobDesc);

    fn submit(job: &mut JobDesc, controller: Controller) -> Result;

    /// `update` has only the values that change.
    fn update(update: &mut JobDesc, job: Job, controller: Controller) -> Result;
}

/// After the controller has set up GRES, and before it builds its nodes. It always succeeds, as an
/// error would stop the controller.
pub unsafe fn init<S: SchedulerPlugin>() -> c_int {
    // SAFETY: this is slurmctld, which loads plugins while nothing changes its config.
    catch_panics("init", (), || unsafe {
        later_plugins::forget();
        if !self_check::buffer() {
            return;
        }
        compat::prepare_controller(Conf::stable());
        // Under any other, every share is refused.
        if Conf::stable().settings().has_cons_tres() {
            scheduler::install::<S>();
        }
    });
    SUCCESS
}

/// For each new job, under the config, job, node and partition locks.
pub unsafe fn submit<P: JobSubmitPlugin>(
    job: *mut sys::job_desc_msg_t,
    user: u32,
    message: *mut *mut c_char,
) -> c_int {
    // SAFETY: the message is one that Slurm unpacked, and the locks are as above.
    catch_panics("job_submit", ERROR, || unsafe {
        let result = call_later_plugins::<P>(job, |plugin| plugin.submit(job, user, message));
        if result != SUCCESS {
            return result;
        }
        self_check::partitions();
        let decide = |job: &mut JobDesc| P::submit(job, locked_controller());
        answer(unless_mismatched(JobDesc::new(&mut *job), decide), message)
    })
}

/// For `scontrol update`, under the same locks.
pub unsafe fn modify<P: JobSubmitPlugin>(
    update: *mut sys::job_desc_msg_t,
    job: *mut sys::job_record_t,
    user: u32,
    message: *mut *mut c_char,
) -> c_int {
    // SAFETY: as in `submit`; the job lock covers the job's record.
    let result = catch_panics("job_modify", ERROR, || unsafe {
        let result =
            call_later_plugins::<P>(update, |plugin| plugin.modify(update, job, user, message));
        if result != SUCCESS {
            return result;
        }
        self_check::partitions();
        self_check::any_job(job);
        let decide = |update: &mut JobDesc| P::update(update, Job::new(job), locked_controller());
        answer(
            unless_mismatched(JobDesc::new(&mut *update), decide),
            message,
        )
    });
    // With no accounting, Slurm fails a change of partition with whatever errno this thread has left.
    // SAFETY: it is this thread's own.
    unsafe { *libc::__errno_location() = 0 };
    result
}

/// After a mismatch, shares are refused and other requests are left alone. Deciding can bring one to light.
fn unless_mismatched(mut request: JobDesc, decide: impl FnOnce(&mut JobDesc) -> Result) -> Result {
    if self_check::all_hold() {
        decide(&mut request)?;
    }
    self_check::verdict().or_else(|mismatch| {
        let lists = request.asked().scoped_lists();
        match lists.iter().any(|(_, list)| mentions(list, GPU_MEM)) {
            true => Err(mismatch),
            false => Ok(()),
        }
    })
}

/// The same on 22.05, which passes no message back to the user.
pub unsafe fn modify_without_message<P: JobSubmitPlugin>(
    update: *mut sys::job_desc_msg_t,
    job: *mut sys::job_record_t,
    user: u32,
) -> c_int {
    // SAFETY: Slurm's arguments, passed on.
    unsafe { modify::<P>(update, job, user, ptr::null_mut()) }
}

/// Stops at the first that refuses, as Slurm does.
///
/// # Safety
/// `job` is a hook's message.
unsafe fn call_later_plugins<P: JobSubmitPlugin>(
    job: *mut sys::job_desc_msg_t,
    call: impl FnMut(later_plugins::Functions) -> c_int,
) -> c_int {
    let plugins = later_plugins::all();
    if !plugins.is_empty() {
        // SAFETY: the caller's promise.
        P::respell(&mut unsafe { JobDesc::new(&mut *job) });
    }
    let mut results = plugins.into_iter().map(call);
    results.find(|&result| result != SUCCESS).unwrap_or(SUCCESS)
}

/// # Safety
/// slurmctld holds its config, node and partition locks for `'a`.
unsafe fn locked_controller<'a>() -> Controller<'a> {
    // SAFETY: the caller's promise.
    unsafe {
        Controller {
            conf: Conf::stable(),
            nodes: NodeTable::locked(),
            partitions: PartitionTable::locked(),
        }
    }
}

/// Passes a refusal to the user, after any message of another plugin.
///
/// # Safety
/// `message` is null or the hook's message argument.
unsafe fn answer(verdict: Result, message: *mut *mut c_char) -> c_int {
    let Err(error) = verdict else {
        return SUCCESS;
    };
    log::info!("refused a request: {error}");
    // SAFETY: the caller's promise; the message is null or a string that Slurm will free.
    unsafe {
        if let Some(message) = message.as_mut() {
            TextField::new(message).append("\n", &format!("gpu_mem: {error}"));
        }
    }
    sys::ESLURM_INVALID_GRES as c_int
}
