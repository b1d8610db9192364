//! Asks the controller for its nodes and jobs. It makes three calls, whatever the size of the cluster,
//! and a fourth if a job waits for a reservation.

use std::cell::LazyCell;
use std::ffi::c_char;
use std::ptr;
use std::sync::Once;

use gpu_mem_model::placement::reach::NodeOptions;
use gpu_mem_model::report::snapshot::{Job, Node, Phase, Snapshot, Waiting};
use gpu_mem_model::request::Size;

use super::conf::Conf;
use super::memory::{owned, slice, take_text, text};
use super::rpc::{self, Reservations, check};
use super::sys;

/// # Safety
/// Nothing else in this process loads Slurm's config.
pub(super) unsafe fn load(with_jobs: bool) -> Result<Snapshot, String> {
    static STARTED: Once = Once::new();
    // SAFETY: null makes Slurm find its config as its own commands do.
    STARTED.call_once(|| unsafe { sys::slurm_init(ptr::null()) });
    // SAFETY: the caller's promise, and getuid has no preconditions.
    let jobs_are_private = unsafe { sys::hides_jobs(Conf::stable().raw(), libc::getuid()) };
    let of_nodes = without_jobs()?;
    Ok(Snapshot {
        jobs: if with_jobs { jobs()? } else { Vec::new() },
        jobs_are_private,
        ..of_nodes
    })
}

pub fn without_jobs() -> Result<Snapshot, String> {
    let (mut reply, mut partitions) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: on success the replies are ours to read and then free.
    unsafe {
        check(sys::load_nodes_with_partitions(&mut reply, &mut partitions))?;
        let nodes = (slice((*reply).node_array, (*reply).record_count as usize).iter())
            .filter(|node| !node.name.is_null())
            .map(|node| Node {
                name: owned(node.name),
                gres: owned(node.gres),
                gres_used: owned(node.gres_used),
                partitions: owned(node.partitions),
                features: owned(node.features),
                state: take_text(sys::slurm_node_state_string_complete(node.node_state))
                    .unwrap_or_default(),
                reason: owned(node.reason),
            })
            .collect();
        sys::slurm_free_node_info_msg(reply);
        let records = partitions.as_ref().map_or(&[][..], |all| {
            slice(all.partition_array, all.record_count as usize)
        });
        let whole_node_partitions = (records.iter())
            .filter(|partition| partition.max_share == 0)
            .map(|partition| owned(partition.name))
            .collect();
        sys::slurm_free_partition_info_msg(partitions);
        Ok(Snapshot {
            nodes,
            whole_node_partitions,
            ..Snapshot::default()
        })
    }
}

/// # Safety
/// `job` is from a reply of the controller.
unsafe fn waiting(
    job: &sys::slurm_job_info_t,
    nodes_of: impl Fn(&str) -> Option<String>,
) -> Waiting {
    // SAFETY: each member is null or a string.
    let given = |member: *mut c_char| unsafe { text(member) }.map(String::from);
    let count = |count: u32| (1..sys::NO_VAL).contains(&count).then_some(count.into());
    let options = NodeOptions {
        partitions: given(job.partition),
        constraint: given(job.features),
        nodelist: given(job.req_nodes),
        exclude: given(job.exc_nodes),
        reservation: given(job.resv_name),
    }
    .without_empty();
    Waiting {
        size: Size {
            nodes: count(job.num_nodes),
            most_nodes: count(job.max_nodes),
            tasks: count(job.num_tasks),
            tasks_per_node: count(job.ntasks_per_node.into())
                .filter(|&tasks| tasks < sys::NO_VAL16.into()),
        },
        reserved_nodes: options.reservation.as_deref().and_then(nodes_of),
        options,
    }
}

fn jobs() -> Result<Vec<Job>, String> {
    let reservations = LazyCell::new(Reservations::load);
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
                waiting: (job.job_state & sys::JOB_STATE_BASE == sys::JOB_PENDING)
                    .then(|| Box::new(waiting(job, |names| reservations.nodes_of(names)))),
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
