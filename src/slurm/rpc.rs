//! Questions that a command asks the controller. Each is a round trip, so the common
//! requests ask none.

use std::ptr;

use super::memory::{slice, text};
use super::{SUCCESS, sys};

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
pub fn job_tres(job_id: u32) -> Option<String> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        if sys::load_job_by_number(&mut reply, job_id) != SUCCESS {
            return None;
        }
        // The reply also holds the other tasks of an array or parts of a heterogeneous job.
        let lists: Vec<_> = (slice((*reply).job_array, (*reply).record_count as usize).iter())
            .flat_map(|job| {
                [
                    job.tres_per_node,
                    job.tres_per_task,
                    job.tres_per_job,
                    job.tres_per_socket,
                ]
            })
            .filter_map(|list| text(list))
            .collect();
        let lists = lists.join(",");
        sys::slurm_free_job_info_msg(reply);
        Some(lists)
    }
}
