//! The environment of prologs and epilogs, which get a copy of the job's allocation.

use std::ffi::{c_char, c_int};
use std::ptr;

use gpu_mem_model::node::environment::Target;

use super::job_env;
use crate::slurm::bitmap::Bitmap;
use crate::slurm::env::Environment;
use crate::slurm::memory::{give, give_slice, slice};
use crate::slurm::version::bug_19110;
use crate::slurm::{stub, sys};

/// slurmctld, under its job and node locks, when a job starts and just after it is freed;
/// slurmd when it runs a prolog itself.
///
/// # Safety
/// `job` is the hook's argument.
pub unsafe fn build(job: *mut sys::gres_job_state_t) -> *mut sys::gres_prep_t {
    // SAFETY: the locks are as above, and both arrays are null or have an item for each node.
    unsafe {
        if stub::serves_gpu_mem() {
            bug_19110::mark_shared_cards();
        }
        let node_cnt = sys::gres_job_state_t_node_cnt(job);
        let cards = slice(sys::gres_job_state_t_gres_bit_alloc(job), node_cnt as usize);
        let cards: Vec<_> = (cards.iter())
            .map(|&cards| Bitmap::new(cards).map_or(ptr::null_mut(), Bitmap::give_copy))
            .collect();
        let mib = slice(
            sys::gres_job_state_t_gres_cnt_node_alloc(job),
            node_cnt as usize,
        );
        give(sys::gres_prep_t {
            node_cnt,
            gres_bit_alloc: give_slice(&cards),
            gres_cnt_node_alloc: give_slice(mib),
            ..Default::default()
        })
    }
}

/// slurmd, as root, before a prolog or an epilog.
///
/// # Safety
/// These are the hook's arguments.
pub unsafe fn set_env(env: *mut *mut *mut c_char, job: *mut sys::gres_prep_t, node: c_int) {
    // SAFETY: `job` is null or what `build` made, perhaps after a trip over the network.
    unsafe {
        let (Some(job), Ok(node)) = (job.as_ref(), usize::try_from(node)) else {
            return;
        };
        let nodes = job.node_cnt as usize;
        let cards = slice(job.gres_bit_alloc, nodes)
            .get(node)
            .and_then(|&cards| Bitmap::new(cards));
        let count = slice(job.gres_cnt_node_alloc, nodes)
            .get(node)
            .copied()
            .unwrap_or(0);
        if let (Some(cards), 1..) = (cards, count) {
            job_env::set(
                &mut Environment::new(env),
                Target::PrologOrEpilog,
                cards.positions(),
                count,
            );
        }
    }
}
