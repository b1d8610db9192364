//! `libgpu_mem_query.so`: `sgpumem`'s way to the controller, which keeps that program free of
//! Slurm's ABI. It makes three calls, whatever the size of the cluster.

use std::ffi::c_char;
use std::{io, ptr};

use gpu_mem_model::report::snapshot::{Job, Node, Phase, Snapshot};

use crate::slurm::edge::guard;
use crate::slurm::memory::{c_string, slice, take_text, text};
use crate::slurm::{SUCCESS, rpc, sys};

/// The JSON of a `Result<Snapshot, String>`, from malloc. `sgpumem` calls it, as any user.
#[unsafe(no_mangle)]
extern "C" fn gpu_mem_query(with_jobs: bool) -> *mut c_char {
    guard("query", ptr::null_mut(), || {
        let json = serde_json::to_string(&snapshot(with_jobs)).expect("a snapshot is plain data");
        // SAFETY: a C string.
        unsafe { libc::strdup(c_string(&json).as_ptr()) }
    })
}

fn check(result: i32) -> Result<(), String> {
    let code = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    // SAFETY: Slurm returns a constant string.
    (result == SUCCESS)
        .then_some(())
        .ok_or_else(|| unsafe { owned(sys::slurm_strerror(code)) })
}

unsafe fn owned(member: *const c_char) -> String {
    // SAFETY: the caller passes null or a string.
    unsafe { text(member) }.unwrap_or_default().into_owned()
}

fn snapshot(with_jobs: bool) -> Result<Snapshot, String> {
    static STARTED: std::sync::Once = std::sync::Once::new();
    // SAFETY: null makes Slurm find its config as its own commands do.
    STARTED.call_once(|| unsafe { sys::slurm_init(ptr::null()) });
    // SAFETY: the config is loaded, and getuid has no preconditions.
    let jobs_are_private =
        unsafe { sys::hides_jobs(crate::slurm::conf::slurm_conf(), libc::getuid()) };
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
                name: owned(job.name),
                phase: match job.job_state & sys::JOB_STATE_BASE {
                    sys::JOB_PENDING => Phase::Pending,
                    sys::JOB_RUNNING | sys::JOB_SUSPENDED => Phase::Holding,
                    _ => Phase::Ended,
                },
                partitions: owned(job.partition),
                request: rpc::tres_of(job),
                nodes: owned(job.nodes),
                holdings: slice(job.gres_detail_str, job.gres_detail_cnt as usize)
                    .iter()
                    .map(|&held| owned(held))
                    .collect(),
                admin_comment: owned(job.admin_comment),
            })
            .filter(|job| {
                job.request.contains("gpu") || job.holdings.iter().any(|held| held.contains("gpu"))
            })
            .collect();
        sys::slurm_free_job_info_msg(reply);
        Ok(jobs)
    }
}
