//! A job as the controller holds it.

use std::marker::PhantomData;
use std::time::{SystemTime, UNIX_EPOCH};

use gpu_mem_model::request::{Scope, Share};

use super::conf::Conf;
use super::gres_state::{self, GPU_MEM_ID};
use super::job_desc::Asked;
use super::memory::name;
use super::{list, sys};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Job<'a>(pub(super) *mut sys::job_record_t, PhantomData<&'a ()>);

impl Job<'_> {
    /// # Safety
    /// `record` is a job's, and the job lock is held while the result lives.
    pub(super) unsafe fn new(record: *mut sys::job_record_t) -> Self {
        Self(record, PhantomData)
    }

    /// What it has asked for.
    pub fn share(self) -> Option<Share> {
        // SAFETY: promised to `new`; each member is null or a string.
        let lists = unsafe {
            [
                (Scope::Node, sys::job_record_t_tres_per_node(self.0)),
                (Scope::Task, sys::job_record_t_tres_per_task(self.0)),
            ]
            .map(|(scope, list)| (scope, name(list).unwrap_or_default()))
        };
        Share::of_job(&lists)
    }

    pub fn is_pending(self) -> bool {
        // SAFETY: promised to `new`.
        unsafe { sys::job_record_t_job_state(self.0) & sys::JOB_STATE_BASE == sys::JOB_PENDING }
    }

    /// All that it has asked for. Slurm reads the job's script and environment from disk for this.
    pub fn as_asked(self) -> Asked {
        // SAFETY: promised to `new`; the copy is ours to read and then free.
        unsafe {
            let copy = sys::copy_job_record_to_job_desc(self.0);
            let asked = Asked::read(&*copy);
            // Its variables are all in one block, which Slurm's own call would free piece by piece.
            let mut variables = std::mem::replace(&mut (*copy).environment, std::ptr::null_mut());
            (*copy).env_size = 0;
            if !variables.is_null() {
                sys::slurm_xfree(variables.cast());
                sys::slurm_xfree((&raw mut variables).cast());
            }
            sys::slurm_free_job_desc_msg(copy);
            asked
        }
    }

    /// Slurm's state of that request.
    pub(super) fn requested_gpu_mem(self) -> Option<*mut sys::gres_state_t> {
        // SAFETY: promised to `new`.
        unsafe { gres_state::with_id(sys::job_record_t_gres_list_req(self.0), *GPU_MEM_ID) }.pop()
    }

    /// Whether the message that launches one of its steps may not have reached every node yet.
    pub fn has_launching_step(self, conf: Conf) -> bool {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let since = now.as_secs() as i64 - i64::from(conf.raw().msg_timeout);
        // SAFETY: promised to `new`; the list holds the job's steps.
        unsafe {
            let steps = list::items(sys::job_record_t_step_list(self.0));
            steps
                .iter()
                .any(|&step| sys::step_record_t_start_time(step) >= since)
        }
    }
}
