//! `job_submit_gpu_mem.so`: declares `gpu_mem` shared, and vets requests in the controller.

mod declare;
mod vet;

use std::ffi::{c_char, c_int};

use gpu_mem_model::Refusal;
use gpu_mem_model::request::Scope;

use crate::slurm::controller::Tables;
use crate::slurm::edge::{guard, hooks};
use crate::slurm::memory::{TextField, text};
use crate::slurm::version::bug_19110;
use crate::slurm::{ERROR, SUCCESS, sys};

/// The parts of a submission or an update that bear on GPUs.
pub struct Job<'a> {
    lists: [(Scope, TextField<'a>); 4],
    excluded_nodes: TextField<'a>,
    partitions: Option<String>,
    bindings: String,
    exclusive: bool,
    is_batch: bool,
    sets_node_count: bool,
    flags: &'a mut u64,
}

impl<'a> Job<'a> {
    /// # Safety
    /// `job` is a message that Slurm unpacked, so that it owns its strings.
    unsafe fn new(job: &'a mut sys::job_desc_msg_t) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                partitions: text(job.partition).map(String::from),
                bindings: text(job.tres_bind).unwrap_or_default().into(),
                exclusive: sys::takes_whole_nodes(job),
                is_batch: !job.script.is_null(),
                sets_node_count: job.min_nodes != sys::NO_VAL || !job.req_nodes.is_null(),
                lists: [
                    (Scope::Node, TextField::new(&mut job.tres_per_node)),
                    (Scope::Task, TextField::new(&mut job.tres_per_task)),
                    (Scope::Job, TextField::new(&mut job.tres_per_job)),
                    (Scope::Socket, TextField::new(&mut job.tres_per_socket)),
                ],
                excluded_nodes: TextField::new(&mut job.exc_nodes),
                flags: &mut job.bitflags,
            }
        }
    }
}

impl Job<'_> {
    /// Under stepmgr the node would place the steps, without knowing that `gpu_mem` is shared.
    fn keep_from_stepmgr(&mut self) {
        // SAFETY: it returns a constant.
        *self.flags &= !unsafe { sys::stepmgr_flag() };
    }
}

/// Passes a notice or a refusal to the user, after any message of another plugin.
///
/// # Safety
/// `message` is null or the hook's message argument.
unsafe fn answer(verdict: Result<Option<String>, Refusal>, message: *mut *mut c_char) -> c_int {
    let (code, said) = match verdict {
        Ok(notice) => (SUCCESS, notice),
        Err(refusal) => {
            log::info!("refused a request: {refusal}");
            (sys::ESLURM_INVALID_GRES as c_int, Some(refusal.0))
        }
    };
    // SAFETY: the caller's promise; the message is null or a string that Slurm will free.
    unsafe {
        if let (Some(said), Some(message)) = (said, message.as_mut()) {
            TextField::new(message).append("\n", &format!("gpu_mem: {said}"));
        }
    }
    code
}

/// slurmctld, as SlurmUser, under its job, node and partition locks, for `scontrol update`.
///
/// # Safety
/// These are the hook's arguments; `message` may be null.
pub unsafe fn modify(
    update: *mut sys::job_desc_msg_t,
    job: *mut sys::job_record_t,
    message: *mut *mut c_char,
) -> c_int {
    // SAFETY: the caller's promise, and the locks above.
    unsafe {
        let fixed_size = bug_19110::forbids_resize(job);
        let verdict = vet::update(&mut Job::new(&mut *update), fixed_size, Tables::locked());
        answer(verdict.map(|()| None), message)
    }
}

/// slurmctld, as SlurmUser, after it has set up GRES and before it builds its nodes.
/// It always succeeds: an error here would stop the controller.
#[unsafe(no_mangle)]
extern "C" fn job_submit_init() -> c_int {
    guard("init", (), declare::gpu_mem_is_shared);
    SUCCESS
}

hooks! {
    /// slurmctld, as SlurmUser, under its job, node and partition locks, for each new job.
    fn job_submit(job: *mut sys::job_desc_msg_t, _user: u32, message: *mut *mut c_char)
        -> c_int, or ERROR => {
        // SAFETY: Slurm's arguments, and the locks above.
        unsafe { answer(vet::submission(&mut Job::new(&mut *job), Tables::locked()), message) }
    }
}
