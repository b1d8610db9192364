//! Asks the controller for its nodes and jobs. It makes three calls, whatever the size of the cluster.

use std::ffi::c_int;
use std::sync::Once;
use std::{io, ptr};

use gpu_mem_model::report::snapshot::{Job, Node, Phase, Snapshot};

use super::conf::Conf;
use super::memory::{owned, slice, take_text};
use super::rpc;
use super::sys::{self, SUCCESS};

/// Turns the result of a call into Slurm's words for its error.
fn check(result: c_int) -> Result<(), String> {
    if result == SUCCESS {
        return Ok(());
    }
    let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    // SAFETY: Slurm returns a constant string.
    Err(unsafe { owned(sys::slurm_strerror(code)) })
}

/// # Safety
/// Nothing else in this process loads Slurm's config.
pub(super) unsafe fn load(with_jobs: bool) -> Result<Snapshot, String> {
    static STARTED: Once = Once::new();
    // SAFETY: null makes Slurm find its config as its own commands do.
    STARTED.call_once(|| unsafe { sys::slurm_init(ptr::null()) });
    // SAFETY: the caller's promise, and getuid has no preconditions.
    let jobs_are_private = unsafe { sys::hides_jobs(Conf::stable().raw(), libc::getuid()) };
    Ok(Snapshot {
        nodes: nodes()?,
        jobs: if with_jobs { jobs()? } else { Vec::new() },
        jobs_are_private,
    })
}

fn nodes() -> Result<Vec<Node>, String> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        check(sys::load_nodes_with_partitions(&mut reply))?;
        let nodes = (slice((*reply).node_array, (*reply).record_count as usize).iter())
            .filter(|node| !node.name.is_null())
            .map(|node| Node {
                name: owned(node.name),
                gres: owned(node.gres),
                gres_used: owned(node.gres_used),
                partitions: owned(node.partitions),
                state: take_text(sys::slurm_node_state_string_complete(node.node_state))
                    .unwrap_or_default(),
                reason: owned(node.reason),
            })
            .collect();
        sys::slurm_free_node_info_msg(reply);
        Ok(nodes)
    }
}

fn jobs() -> Result<Vec<Job>, String> {
    let mut reply = ptr::null_mut();
    // SAFETY: on success the reply is ours to read and then free.
    unsafe {
        check(sys::load_all_jobs(&mut reply))?;
        let jobs = (slice((*reply).job_array, (*reply).record_count as usize).iter())
            .map(|job| Job {
                id: sys::number_of_job(job),
                user: job.user_id,
                account: owned(job.account),
                name: owned(job.name),
                phase: match job.job_state & sys::JOB_STATE_BASE {
                    sys::JOB_PENDING => Phase::Pending,
                    sys::JOB_RUNNING | sys::JOB_SUSPENDED => Phase::Holding,
                    _ => Phase::Ended,
                },
                partitions: owned(job.partition),
                request: rpc::lists_of(job),
                node_count: job.num_nodes.max(1),
                task_count: Some(job.num_tasks)
                    .filter(|&tasks| tasks != sys::NO_VAL)
                    .unwrap_or(1),
                nodes: owned(job.nodes),
                holdings: slice(job.gres_detail_str, job.gres_detail_cnt as usize)
                    .iter()
                    .map(|&held| owned(held))
                    .collect(),
                admin_comment: owned(job.admin_comment),
            })
            .filter(|job| {
                let request = job.request.iter().map(|(_, list)| list);
                request
                    .chain(&job.holdings)
                    .any(|list| list.contains("gpu"))
            })
            .collect();
        sys::slurm_free_job_info_msg(reply);
        Ok(jobs)
    }
}
