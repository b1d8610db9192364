//! slurmstepd's own record of its step. No GRES hook is told the job, but the environment
//! that the job and step hooks get is a member of this record.

use std::ffi::c_char;

use gpu_mem_model::{GPU, GPU_MEM};

use super::bitmap::positions_in;
use super::conf::Conf;
use super::memory::{owned, slice};
use super::records::gres_id;
use super::{list, sys};

/// From the launch message and its signed credential, so beyond the user's reach.
pub struct Step<'a> {
    pub node: &'a str,
    pub job: u32,
    pub step: u32,
    pub user: u32,
    /// The whole job's share of each of its cards on this node. Empty if it has no share.
    pub job_shares: Vec<JobShare>,
    /// The positions of the whole job's whole GPUs on this node.
    pub job_gpus: Vec<usize>,
    /// What Slurm may call the job's cgroup.
    pub cgroup_names: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct JobShare {
    /// Its position in the card table. `None` if Slurm has given the share no card.
    pub card: Option<usize>,
    pub mib: u64,
}

impl<'a> Step<'a> {
    /// # Safety
    /// `env` is the argument of `job_set_env` or `step_set_env`.
    pub(super) unsafe fn owning(env: *mut *mut *mut c_char, conf: Conf<'a>) -> Self {
        // SAFETY: the caller's promise. The list holds the job's GRES states.
        unsafe {
            let record = sys::step_owning_env(env);
            let ids = sys::stepd_step_rec_t_step_id(record);
            let (mut job_shares, mut job_gpus) = (Vec::new(), Vec::new());
            for state in list::items(sys::stepd_step_rec_t_job_gres_list(record)) {
                let held = || shares_in(sys::gres_state_t_gres_data(state).cast());
                let gres = sys::gres_state_t_plugin_id(state);
                if gres == gres_id(GPU_MEM) {
                    job_shares.extend(held());
                } else if gres == gres_id(GPU) {
                    job_gpus.extend(held().iter().filter_map(|gpu| gpu.card));
                }
            }
            // A job from the time when the site's `gpu_mem` was a bare count has that beside whole GPUs.
            if !job_gpus.is_empty() {
                job_shares.retain(|share| share.card.is_some());
            }
            let mut sluid = [0; 16];
            sys::name_by_sluid(&ids, sluid.as_mut_ptr(), sluid.len());
            let mut cgroup_names = vec![format!("job_{}", ids.job_id), owned(sluid.as_ptr())];
            cgroup_names.retain(|name| !name.is_empty());
            Self {
                node: conf.node_name().unwrap_or_default(),
                job: ids.job_id,
                step: ids.step_id,
                user: sys::stepd_step_rec_t_uid(record),
                job_shares,
                job_gpus,
                cgroup_names,
            }
        }
    }

    /// The step that Slurm starts to hold logins. It has no tasks and no output.
    pub fn is_extern(&self) -> bool {
        self.step == sys::SLURM_EXTERN_CONT
    }
}

/// A request is for the same amount on each of its cards.
///
/// # Safety
/// `job` is null, or a job's GRES state in slurmstepd, where it holds this node alone.
unsafe fn shares_in(job: *const sys::gres_job_state_t) -> Vec<JobShare> {
    if job.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller's promise; both arrays are null or have an item for each node.
    let (total, cards) = unsafe {
        let nodes = sys::gres_job_state_t_node_cnt(job) as usize;
        let total = slice(sys::gres_job_state_t_gres_cnt_node_alloc(job), nodes).first();
        let cards = slice(sys::gres_job_state_t_gres_bit_alloc(job), nodes).first();
        (
            total.copied().unwrap_or(0),
            cards
                .and_then(|&cards| positions_in(cards))
                .unwrap_or_default(),
        )
    };
    match (total, cards.len() as u64) {
        (0, _) => Vec::new(),
        (mib, 0) => vec![JobShare { card: None, mib }],
        (_, count) => {
            let share = |card| JobShare {
                card: Some(card),
                mib: total / count,
            };
            cards.into_iter().map(share).collect()
        }
    }
}
