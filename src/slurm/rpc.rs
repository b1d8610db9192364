//! What a command or a slurmstepd asks of the controller. Each is a round trip, so the common
//! requests ask none.

use std::ptr;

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

/// All the TRES lists of a job's request, joined.
///
/// # Safety
/// `job` is from a reply of the controller.
pub(super) unsafe fn tres_of(job: &sys::slurm_job_info_t) -> String {
    let lists = [
        job.tres_per_node,
        job.tres_per_task,
        job.tres_per_job,
        job.tres_per_socket,
    ];
    // SAFETY: each member is null or a string.
    lists
        .into_iter()
        .filter_map(|list| unsafe { text(list) })
        .collect::<Vec<_>>()
        .join(",")
}

/// Asks the controller for a job. The reply also holds the other tasks of an array or parts of a
/// heterogeneous job.
fn with_job<T>(job_id: u32, read: impl FnOnce(&[sys::slurm_job_info_t]) -> T) -> Option<T> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        if sys::load_job_by_number(&mut reply, job_id) != SUCCESS {
            return None;
        }
        let answer = read(slice((*reply).job_array, (*reply).record_count as usize));
        sys::slurm_free_job_info_msg(reply);
        Some(answer)
    }
}

/// All the TRES lists of the job with this id, joined.
pub fn job_tres(job_id: u32) -> Option<String> {
    with_job(job_id, |jobs| {
        // SAFETY: the records are from Slurm's reply.
        let lists: Vec<_> = jobs.iter().map(|job| unsafe { tres_of(job) }).collect();
        lists.join(",")
    })
}

/// Needs root. The controller can only replace the comment, so it is read first.
pub fn edit_admin_comment(job_id: u32, edit: impl FnOnce(&str) -> String) {
    // SAFETY: the records are from Slurm's reply, and the member is null or a string.
    let comment = with_job(job_id, |jobs| unsafe {
        let job = jobs.iter().find(|job| sys::number_of_job(*job) == job_id)?;
        Some(c_string(&edit(
            &text(job.admin_comment).unwrap_or_default(),
        )))
    });
    // SAFETY: Slurm only reads the comment.
    let done = comment.flatten().is_some_and(|comment| unsafe {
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
