//! Tells the controller that `gpu_mem` is a shared GRES.
//!
//! It ties `gpu` to a shared GRES only while it builds a node, and learns which are shared
//! only from registrations, which come later. So we hand it one made-up registration first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use gpu_mem_model::GPU_MEM;

use crate::slurm::buffer::{Buffer, packed_text};
use crate::slurm::controller::with_nodes_locked;
use crate::slurm::memory::give_slice;
use crate::slurm::records::gres_id;
use crate::slurm::version::{bug_14557, bug_16121};
use crate::slurm::{SUCCESS, conf, sys};

static DECLARED: AtomicBool = AtomicBool::new(false);

pub fn succeeded() -> bool {
    DECLARED.load(Ordering::Relaxed)
}

pub fn gpu_mem_is_shared() {
    if !conf::with_settings(|settings| settings.gres_types.split(',').any(|name| name == GPU_MEM)) {
        log::error!(
            "JobSubmitPlugins has gpu_mem but GresTypes does not; add it there in slurm.conf"
        );
        return;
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
    let tying = thread::Builder::new()
        .name("gpu_mem".to_owned())
        .spawn(tie_older_nodes);
    let threads_run =
        tying.is_ok() && bug_16121::watch_requeued_jobs() && bug_14557::watch_unheard_nodes();
    DECLARED.store(result == SUCCESS && threads_run, Ordering::Relaxed);
}

/// A node that Slurm restores from saved state, or keeps over a reconfigure, has the flags
/// of the time before it offered `gpu_mem`. No hook runs after that, so a thread waits for
/// the node table, which a backup controller builds only when it takes over, and ends.
fn tie_older_nodes() {
    let mut pause = Duration::from_millis(1);
    while !with_nodes_locked(|tables| {
        // SAFETY: under the write lock.
        tables
            .gpu_mem_nodes()
            .for_each(|node| unsafe { node.tie_to_gpus() });
        tables.has_nodes()
    }) {
        thread::sleep(pause);
        pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(200));
    }
}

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
