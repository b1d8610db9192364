//! Slurm takes any GRES but `shard` and `mps` for a bare count, and would put whole-GPU jobs on
//! shared cards. This tells the controller and slurmstepd that `gpu_mem` is shared too.
//!
//! The controller ties `gpu` to a shared GRES only while it builds a node, and learns which are
//! shared only from registrations, which come later. So we hand it one made-up registration first.

use std::thread;
use std::time::Duration;

use gpu_mem_model::{GPU_MEM, Result, refuse};

use super::threads::{self, OwnThread};
use crate::slurm::buffer::{Buffer, packed_text};
use crate::slurm::conf::Conf;
use crate::slurm::memory::{c_string, give_slice};
use crate::slurm::node_table::{GresState, Node};
use crate::slurm::records::gres_id;
use crate::slurm::sys::{self, SUCCESS};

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
    let registration = registration();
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
    // SAFETY: the caller's promise.
    unsafe { threads::spawn("gpu_mem", tie_older_nodes) };
    Ok(())
}

/// A node that Slurm restores from saved state, or keeps over a reconfigure, has the flags
/// of the time before it offered `gpu_mem`. No hook runs after that, so a thread waits for
/// the node table, which a backup controller builds only when it takes over, and ends.
fn tie_older_nodes(thread: &mut OwnThread) {
    let mut pause = Duration::from_millis(1);
    loop {
        let has_nodes = thread.with_nodes_locked_for_writing(|table| {
            for (node, gpu_mem) in table.gpu_mem_nodes() {
                // SAFETY: under the write lock.
                unsafe { tie_to_gpus(node, gpu_mem) };
            }
            table.nodes().next().is_some()
        });
        if has_nodes {
            return;
        }
        thread::sleep(pause);
        pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(200));
    }
}

/// # Safety
/// The node lock is held for writing.
unsafe fn tie_to_gpus(node: Node, gpu_mem: GresState) {
    // SAFETY: the caller's promise. The list exists, so Slurm does not replace it.
    unsafe {
        let flags = sys::gres_state_t_config_flags(gpu_mem.state);
        if flags & sys::GRES_CONF_SHARED == 0 {
            sys::gres_state_t_set_config_flags(gpu_mem.state, flags | sys::GRES_CONF_SHARED);
            let mut states = sys::node_record_t_gres_list(node.record);
            sys::gres_init_node_config(c_string(node.gres()).as_ptr().cast_mut(), &mut states);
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

/// What a slurmd with one shared `gpu_mem` record would send.
fn registration() -> Vec<u8> {
    let (records, count, cpus) = (1u16, 1u64, 1u32);
    let (cores, links, gres_type, unique_id) = (None, None, None, None);
    [
        &protocol_version()[..],
        &records.to_be_bytes(),
        &sys::GRES_MAGIC.to_be_bytes(),
        &count.to_be_bytes(),
        &cpus.to_be_bytes(),
        &(sys::GRES_CONF_HAS_FILE | sys::GRES_CONF_SHARED).to_be_bytes(),
        &gres_id(GPU_MEM).to_be_bytes(),
        &[cores, links, Some(GPU_MEM), gres_type, unique_id]
            .map(packed_text)
            .concat(),
    ]
    .concat()
}

/// The first two bytes of what Slurm itself would send.
fn protocol_version() -> Vec<u8> {
    // SAFETY: the buffer is ours from its making to its freeing.
    unsafe {
        let buffer = sys::slurm_init_buf(64);
        sys::gres_node_config_pack(buffer);
        let version = Buffer::new(buffer)
            .packed()
            .iter()
            .copied()
            .take(2)
            .collect();
        sys::slurm_free_buf(buffer);
        version
    }
}
