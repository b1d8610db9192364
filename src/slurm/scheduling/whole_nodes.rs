//! Gives the steps of a share on whole nodes all of its nodes' GPUs. The model's
//! `request/whole_nodes.rs` says why.

use std::ffi::c_int;

use gpu_mem_model::placement::node_gres::gpu_count;
use gpu_mem_model::request::whole_nodes::Marked;

use crate::slurm::bitmap::Bitmap;
use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::gres_state::{self, GPU_ID};
use crate::slurm::job_record::Job;
use crate::slurm::memory::{give_text, name, take_text};
use crate::slurm::node_table::NodeTable;
use crate::slurm::sys;

/// Each test begins from the count that the job was submitted with, as the last may not have led to a start.
///
/// # Safety
/// These are the arguments of `test`, a call of `select_g_job_test` under its locks.
pub unsafe fn around_test(
    job: *mut sys::job_record_t,
    nodes: *mut sys::bitstr_t,
    starts_now: bool,
    test: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. Allocation goes by what the test has picked, and not by this count.
    unsafe {
        let marked = name(sys::job_record_t_tres_per_node(job)).and_then(Marked::in_list);
        let Some(marked) = marked.filter(|_| Job::new(job).is_pending()) else {
            return test();
        };
        set_count(job, &marked, marked.least);
        let result = test();
        if let Some(picked) = Bitmap::new(nodes).filter(|_| starts_now && result == sys::SUCCESS) {
            let nodes = NodeTable::locked()
                .nodes()
                .filter(|node| picked.contains(node.index));
            let counts = nodes.map(|node| gpu_count(node.gres(), marked.gpu_type.as_deref()));
            set_count(job, &marked, counts.min().unwrap_or(0).max(marked.least));
        }
        result
    }
}

/// # Safety
/// The job lock is held for writing.
unsafe fn set_count(job: *mut sys::job_record_t, marked: &Marked, count: u64) {
    let list = marked.list_with(count, SLURM_VERSION);
    // SAFETY: the caller's promise; the job owns its list, and the data of those states are job states.
    unsafe {
        take_text(sys::job_record_t_tres_per_node(job));
        sys::job_record_t_set_tres_per_node(job, give_text(Some(&list)));
        for state in gres_state::with_id(sys::job_record_t_gres_list_req(job), *GPU_ID) {
            sys::gres_job_state_t_set_gres_per_node(
                sys::gres_state_t_gres_data(state).cast(),
                count,
            );
        }
    }
}
