//! What a command or a slurmstepd asks of the controller. Each is a round trip, so the common
//! requests ask none.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::{io, ptr};

use gpu_mem_model::placement::cluster::StoredJob;
use gpu_mem_model::request::Scope;

use super::memory::{c_string, owned, slice, text};
use super::sys::{self, SUCCESS};

/// Turns the result of a call into Slurm's words for its error.
pub(super) fn check(result: c_int) -> Result<(), String> {
    if result == SUCCESS {
        return Ok(());
    }
    let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    // SAFETY: Slurm returns a constant string.
    Err(unsafe { owned(sys::slurm_strerror(code)) })
}

pub fn default_partition() -> Option<String> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        check(sys::load_all_partitions(&mut reply)).ok()?;
        let mut all = slice((*reply).partition_array, (*reply).record_count as usize).iter();
        let name = all
            .find(|&own| sys::is_default_partition(own))
            .map(|own| owned(own.name));
        sys::slurm_free_partition_info_msg(reply);
        name
    }
}

/// The nodes of each reservation that keeps its jobs to them, and that the caller may see.
#[derive(Default)]
pub struct Reservations(HashMap<String, String>);

impl Reservations {
    pub fn load() -> Self {
        let mut reply = ptr::null_mut();
        // SAFETY: on success the reply is ours to read and then free.
        unsafe {
            if sys::slurm_load_reservations(0, &mut reply) != SUCCESS {
                return Self::default();
            }
            let all = slice((*reply).reservation_array, (*reply).record_count as usize).iter();
            let binding =
                all.filter(|own| !own.node_list.is_null() && !sys::lets_jobs_leave(own.flags));
            let by_name = binding
                .map(|own| (owned(own.name), owned(own.node_list)))
                .collect();
            sys::slurm_free_reservation_info_msg(reply);
            Self(by_name)
        }
    }

    /// `None` if a job with these reservations may run on any node.
    pub fn nodes_of(&self, names: &str) -> Option<String> {
        let lists = names
            .split(',')
            .map(|name| self.0.get(name).map(String::as_str));
        Some(lists.collect::<Option<Vec<_>>>()?.join(","))
    }
}

/// The TRES lists of a job's request.
///
/// # Safety
/// `job` is from a reply of the controller.
pub(super) unsafe fn lists_of(job: &sys::slurm_job_info_t) -> Vec<(Scope, String)> {
    let lists = [
        (Scope::Node, job.tres_per_node),
        (Scope::Task, job.tres_per_task),
        (Scope::Job, job.tres_per_job),
        (Scope::Socket, job.tres_per_socket),
    ];
    // SAFETY: each member is null or a string.
    let copy =
        |(scope, list): (Scope, *mut c_char)| Some((scope, unsafe { text(list) }?.into_owned()));
    lists.into_iter().filter_map(copy).collect()
}

/// Asks the controller for a job.
fn with_job<T>(job_id: u32, read: impl FnOnce(&sys::slurm_job_info_t) -> T) -> Option<T> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        if sys::load_job_by_number(&mut reply, job_id) != SUCCESS {
            return None;
        }
        // The reply also holds the other tasks of an array or parts of a heterogeneous job.
        let jobs = slice((*reply).job_array, (*reply).record_count as usize);
        let answer = jobs
            .iter()
            .find(|job| sys::number_of_job(*job) == job_id)
            .map(read);
        sys::slurm_free_job_info_msg(reply);
        answer
    }
}

pub fn job(job_id: u32) -> Option<StoredJob> {
    // SAFETY: the record is from Slurm's reply.
    with_job(job_id, |job| unsafe {
        StoredJob {
            lists: lists_of(job),
            nodes: job.num_nodes.into(),
            tasks: if job.num_tasks == sys::NO_VAL {
                0
            } else {
                job.num_tasks.into()
            },
            nodelist: owned(job.nodes),
            is_running: job.job_state & sys::JOB_STATE_BASE == sys::JOB_RUNNING,
            admin_comment: owned(job.admin_comment),
        }
    })
}

/// Unless `has_ended`, it does nothing to a job that no longer runs.
pub fn requeue(job_id: u32, has_ended: bool) -> Result<(), String> {
    // SAFETY: the call takes only numbers.
    check(unsafe { sys::requeue_by_number(job_id, has_ended) })
}

/// Replaces a waiting job's list for each node or each task.
pub fn set_list(job_id: u32, scope: Scope, list: &str) -> Result<(), String> {
    let list = c_string(list);
    // SAFETY: Slurm only reads the list.
    check(unsafe { sys::update_list(job_id, scope == Scope::Task, list.as_ptr().cast_mut()) })
}

/// Needs root. The controller can only replace the comment, so it is read first.
pub fn edit_admin_comment(job_id: u32, edit: impl FnOnce(&str) -> String) {
    // SAFETY: the record is from Slurm's reply, and the member is null or a string.
    let comment = with_job(job_id, |job| unsafe {
        c_string(&edit(&text(job.admin_comment).unwrap_or_default()))
    });
    // SAFETY: Slurm only reads the comment.
    let done = comment.is_some_and(|comment| unsafe {
        sys::update_admin_comment(job_id, comment.as_ptr().cast_mut()) == SUCCESS
    });
    if !done {
        log::info!("could not update job {job_id}'s AdminComment");
    }
}

/// Needs root. `sinfo -R` then shows the reason.
pub fn drain(node: &str, reason: &str) {
    let (name, reason) = (c_string(node), c_string(reason));
    // SAFETY: Slurm only reads both.
    if unsafe { sys::drain_node_by_name(name.as_ptr().cast_mut(), reason.as_ptr().cast_mut()) }
        != SUCCESS
    {
        log::error!("could not drain {node}");
    }
}
