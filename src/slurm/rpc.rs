//! What a command or a slurmstepd asks of the controller. Each is a round trip, so the common
//! requests ask none.

use std::ffi::c_char;
use std::ptr;

use gpu_mem_model::placement::cluster::StoredJob;
use gpu_mem_model::request::Scope;

use super::memory::{c_string, slice, text};
use super::sys::{self, SUCCESS};

/// Each node's name and `Gres=` value.
pub fn node_gres() -> Option<Vec<(String, String)>> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        if sys::load_all_nodes(&mut reply) != SUCCESS {
            return None;
        }
        let nodes = slice((*reply).node_array, (*reply).record_count as usize).iter();
        let nodes = nodes
            .filter_map(|node| Some((text(node.name)?.into(), text(node.gres)?.into())))
            .collect();
        sys::slurm_free_node_info_msg(reply);
        Some(nodes)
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
    let owned =
        |(scope, list): (Scope, *mut c_char)| Some((scope, unsafe { text(list) }?.into_owned()));
    lists.into_iter().filter_map(owned).collect()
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
    with_job(job_id, |job| StoredJob {
        // SAFETY: the record is from Slurm's reply.
        lists: unsafe { lists_of(job) },
        nodes: job.num_nodes.into(),
    })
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
