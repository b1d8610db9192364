//! What goes wrong when a node's count is lowered while jobs run on it.

use std::ffi::{c_char, c_int};

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::placement::node_gres::offered;

use crate::slurm::buffer::Buffer;
use crate::slurm::gres_state::SharingNode;
use crate::slurm::node_table::NodeTable;
use crate::slurm::{registration, sys};

/// A new controller has each node's pools from its saved state, and from 26.05.5 kills the shares of a
/// node whose pools pass its count. So such pools are cut in proportion, until the node reports its own.
///
/// # Safety
/// The node lock is held for writing.
pub unsafe fn cut_saved_pools(table: NodeTable) {
    for (node, gpu_mem) in table.gpu_mem_nodes() {
        let mut pools = gpu_mem.pools().to_vec();
        if gpu_mem.registered_count().is_some() || pools.is_empty() {
            continue;
        }
        for count in offered(node.gres(), GPU_MEM) {
            let types = pools.iter_mut().zip(gpu_mem.types());
            let covered = types.filter(|(_, own)| {
                count
                    .gres_type()
                    .is_none_or(|counted| Some(counted) == *own)
            });
            let covered: Vec<_> = covered.map(|(pool, _)| pool).collect();
            let sum: u64 = covered.iter().map(|pool| **pool).sum();
            for pool in covered.into_iter().filter(|_| sum > count.count()) {
                *pool = pool.saturating_mul(count.count()) / sum;
            }
        }
        // SAFETY: the caller's promise, and the array has as many items as its copy.
        unsafe {
            sys::gres_node_state_t_topo_gres_cnt_avail(gpu_mem.counts)
                .copy_from(pools.as_ptr(), pools.len())
        };
    }
}

/// Slurm leaves a running job out of its books if the new count has no room for it, and would give its
/// memory away. `allocate` puts such a job back.
///
/// # Safety
/// `node_gres` is null or a node's GRES, under the node write lock.
pub unsafe fn without_limit(node_gres: *mut sys::xlist, allocate: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(SharingNode { gpu_mem, .. }) = SharingNode::new(node_gres) else {
            return allocate();
        };
        let total = gpu_mem.total();
        // Slurm compares it as a signed number.
        sys::gres_node_state_t_set_gres_cnt_avail(gpu_mem.counts, i64::MAX as u64);
        let result = allocate();
        sys::gres_node_state_t_set_gres_cnt_avail(gpu_mem.counts, total);
        result
    }
}

/// The controller takes a node's pools from the first registration that has its count, and counts no
/// higher than slurm.conf says. So a slurmd that still runs with the old count would fix the old pools
/// for good. This makes a registration with other pools count as the node's first.
///
/// # Safety
/// These are the arguments of `gres_node_config_unpack`, under the node write lock.
pub unsafe fn let_pools_change(buffer: *mut sys::buf_t, node_name: *mut c_char) {
    if buffer.is_null() || node_name.is_null() {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let Some(SharingNode { gpu, gpu_mem }) = NodeTable::locked()
            .find(node_name)
            .and_then(|node| node.sharing())
        else {
            return;
        };
        let Some(pools) = registration::pools_in(Buffer::new(buffer).unread()) else {
            return;
        };
        // In these two cases Slurm would also forget what running jobs hold of each card.
        let is_too_small =
            pools.iter().fold(0, |sum, &mib| mib.saturating_add(sum)) < gpu_mem.configured_count();
        let moves_shares = pools.len() != gpu_mem.pools().len() && gpu_mem.total_in_use() > 0;
        if pools != gpu_mem.pools() && !is_too_small && !moves_shares {
            // Whole-GPU jobs keep off shared cards only by a table of `gpu` that is as new.
            let gpu = gpu.filter(|gpu| gpu.configured_count() == pools.len() as u64);
            for state in gpu.into_iter().chain([gpu_mem]) {
                sys::gres_node_state_t_set_gres_cnt_found(state.counts, sys::NOT_SET);
            }
        }
    }
}
