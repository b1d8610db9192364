//! Slurm takes any GRES but `shard` and `mps` for a bare count, and would put whole-GPU jobs on
//! shared cards. This tells the controller and slurmstepd that `gpu_mem` is shared too.
//!
//! The controller ties `gpu` to a shared GRES only while it builds a node, and learns which are
//! shared only from registrations, which come later. So we hand it one made-up registration first.

use gpu_mem_model::{GPU_MEM, Result, refuse};

use crate::slurm::buffer::packed_text;
use crate::slurm::conf::Conf;
use crate::slurm::gres_state::{self, GPU_MEM_ID};
use crate::slurm::memory::{c_string, give_slice};
use crate::slurm::node_table::NodeTable;
use crate::slurm::sys::{self, SUCCESS};
use crate::slurm::{registration, self_check};

/// # Safety
/// This is slurmctld, after it has set up GRES and before it builds its nodes.
pub unsafe fn declare_shared(conf: Conf) -> Result {
    if !conf.settings().has_gpu_mem() {
        refuse!(
            ClusterSetting,
            "slurmctld started without gpu_mem in GresTypes, though JobSubmitPlugins has it",
            "add it there in slurm.conf, and slurmctld must be restarted"
        );
    }
    let registration = registration::of_one_shared_record();
    // SAFETY: the buffer owns a copy in Slurm's memory, and Slurm only reads the name.
    let result = unsafe {
        let buffer =
            sys::slurm_create_buf(give_slice(&registration).cast(), registration.len() as u32);
        let result =
            sys::gres_node_config_unpack(buffer, c"job_submit/gpu_mem".as_ptr().cast_mut());
        sys::slurm_free_buf(buffer);
        result
    };
    if result != SUCCESS {
        refuse!(
            Daemon,
            "slurmctld did not accept gpu_mem as a shared GRES",
            "see the start of its log, and please report it"
        );
    }
    Ok(())
}

/// A node that Slurm restores from saved state, or keeps over a reconfigure, has the flags
/// of the time before it offered `gpu_mem`.
///
/// # Safety
/// The node lock is held for writing.
pub unsafe fn tie_older_nodes(table: NodeTable) {
    for (node, gpu_mem) in table.gpu_mem_nodes() {
        // SAFETY: the caller's promise. The list exists, so Slurm does not replace it.
        unsafe {
            if mark_shared(gpu_mem.state) {
                let mut states = sys::node_record_t_gres_list(node.record);
                sys::gres_init_node_config(c_string(node.gres()).as_ptr().cast_mut(), &mut states);
            }
        }
    }
}

/// Returns whether the mark was missing.
///
/// # Safety
/// `state` is a GRES state that no other thread uses.
unsafe fn mark_shared(state: *mut sys::gres_state_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let flags = sys::gres_state_t_config_flags(state);
        sys::gres_state_t_set_config_flags(state, flags | sys::GRES_CONF_SHARED);
        flags & sys::GRES_CONF_SHARED == 0
    }
}

/// Under stepmgr one slurmstepd places the job's steps. It unpacks the job before it learns that
/// `gpu_mem` is shared, and would give a second step no card.
///
/// # Safety
/// This is slurmstepd, before it has started its threads.
pub unsafe fn tell_stepmgr_gres_is_shared() {
    // SAFETY: the caller's promise. From 24.05 slurmstepd has this variable, which is null or that job.
    unsafe {
        let variable = libc::dlsym(libc::RTLD_DEFAULT, c"job_step_ptr".as_ptr());
        let job = variable.cast::<*const sys::job_record_t>().as_ref();
        let Some(&job) = job.filter(|job| !job.is_null()) else {
            return;
        };
        if !self_check::any_job(job) {
            return;
        }
        for list in [
            sys::job_record_t_gres_list_req(job),
            sys::job_record_t_gres_list_alloc(job),
        ] {
            for state in gres_state::with_id(list, *GPU_MEM_ID) {
                mark_shared(state);
            }
        }
    }
}

/// slurmstepd learns that a GRES is shared only from the context that slurmd has just packed: its
/// flags, then its name, then its name with a colon.
pub fn tell_stepd_gres_is_shared(packed: &mut [u8]) {
    let names = [GPU_MEM, &format!("{GPU_MEM}:")]
        .map(|name| packed_text(Some(name)))
        .concat();
    let names_at = packed
        .windows(names.len())
        .rposition(|window| window == names);
    match names_at.and_then(|at| packed[..at].last_chunk_mut::<4>()) {
        Some(flags) => *flags = (u32::from_be_bytes(*flags) | sys::GRES_CONF_SHARED).to_be_bytes(),
        None => log::error!(
            "cannot tell slurmstepd that gpu_mem is shared, so binding tasks to it will fail"
        ),
    }
}
