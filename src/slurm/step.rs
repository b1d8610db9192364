//! slurmstepd's own record of its step. No GRES hook is told the job, but the environment
//! that the job and step hooks get is a member of this record.

use std::ffi::c_char;

use gpu_mem_model::GPU_MEM;

use super::bitmap::Bitmap;
use super::memory::slice;
use super::records::gres_id;
use super::{list, sys};

/// From the launch message and its signed credential, so beyond the user's reach.
pub struct Step {
    pub job: u32,
    pub step: u32,
    pub user: u32,
    /// The whole job's share on this node, which may be 0.
    pub job_mib: u64,
    pub job_card: Option<usize>,
}

/// # Safety
/// `env` is the argument of `job_set_env` or `step_set_env`.
pub unsafe fn owning(env: *mut *mut *mut c_char) -> Step {
    let id = gres_id(GPU_MEM);
    // SAFETY: the caller's promise. In slurmstepd a job's GRES states hold this node alone.
    unsafe {
        let record = sys::step_owning_env(env);
        let ids = sys::stepd_step_rec_t_step_id(record);
        let user = sys::stepd_step_rec_t_uid(record);
        let mut step = Step {
            job: ids.job_id,
            step: ids.step_id,
            user,
            job_mib: 0,
            job_card: None,
        };
        for state in list::items::<sys::gres_state_t>(sys::stepd_step_rec_t_job_gres_list(record)) {
            let job = sys::gres_state_t_gres_data(state).cast::<sys::gres_job_state_t>();
            if sys::gres_state_t_plugin_id(state) != id || job.is_null() {
                continue;
            }
            let nodes = sys::gres_job_state_t_node_cnt(job).min(1) as usize;
            step.job_mib += slice(sys::gres_job_state_t_gres_cnt_node_alloc(job), nodes)
                .iter()
                .sum::<u64>();
            let cards = slice(sys::gres_job_state_t_gres_bit_alloc(job), nodes).iter();
            let mut cards = cards
                .filter_map(|&cards| Bitmap::new(cards))
                .flat_map(Bitmap::positions);
            step.job_card = step.job_card.or(cards.next());
        }
        step
    }
}
