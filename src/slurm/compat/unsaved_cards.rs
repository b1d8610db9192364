//! Slurm 22.05 does not save a node's table of cards (SchedMD bug 14557).

use std::ffi::{c_char, c_int};
use std::iter;

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::placement::node_gres::{Unknown, card_sizes, offered};

use super::unregistered_nodes::is_unregistered;
use crate::slurm::bitmap::positions_in;
use crate::slurm::gres_state::{self, GPU_MEM_ID, GresState};
use crate::slurm::memory::{TextField, name, slice};
use crate::slurm::node_table::NodeTable;
use crate::slurm::records::gres_id;
use crate::slurm::sys;

/// For the first running share that it puts back on a node that has not registered, Slurm begins a table with no sizes and
/// no types. It would then leave out every share with a type, and print the node's `Gres=` as
/// `gpu_mem:0`. So the table is filled in from the config, until the node replaces that guess.
///
/// # Safety
/// These are arguments of `gres_ctld_job_alloc`, which `allocate` calls, under the job and node write locks.
pub unsafe fn around_putting_back(
    request: *mut sys::xlist,
    node_offset: usize,
    node_name: *mut c_char,
    allocate: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. The request has a bitmap for each of its nodes, and the table has
    // an item for each pool.
    unsafe {
        let node = NodeTable::locked()
            .find(node_name)
            .filter(|node| is_unregistered(node.sharing()));
        let share = gres_state::with_id(request, *GPU_MEM_ID).pop();
        let Some(((node, gpu_mem), share)) = node
            .and_then(|node| Some((node, node.gpu_mem()?)))
            .zip(share)
        else {
            return allocate();
        };
        let share = sys::gres_state_t_gres_data(share).cast();
        if let Some(gpu_type) = name(sys::gres_job_state_t_type_name(share)) {
            let nodes = sys::gres_job_state_t_node_cnt(share) as usize;
            let cards = slice(sys::gres_job_state_t_gres_bit_alloc(share), nodes).get(node_offset);
            for card in cards
                .and_then(|&cards| positions_in(cards))
                .unwrap_or_default()
            {
                set_type(gpu_mem, card, Some(gpu_type));
            }
        }
        let result = allocate();
        if gpu_mem.pools().iter().all(|&mib| mib == 0) {
            let are_typed = offered(node.gres(), GPU_MEM).any(|count| count.gres_type().is_some());
            let sizes = card_sizes(node.gres(), Unknown::AssumeEqual).into_iter();
            let each = sizes.flat_map(|size| iter::repeat_n(size, size.count as usize));
            for (card, size) in each.take(gpu_mem.pools().len()).enumerate() {
                *sys::gres_node_state_t_topo_gres_cnt_avail(gpu_mem.counts).add(card) = size.mib;
                set_type(gpu_mem, card, size.gpu_type.filter(|_| are_typed));
            }
        }
        result
    }
}

/// # Safety
/// The node lock is held for writing.
unsafe fn set_type(gpu_mem: GresState, card: usize, gpu_type: Option<&str>) {
    if card < gpu_mem.types().len().min(gpu_mem.type_ids().len()) {
        // SAFETY: the caller's promise; both arrays have that item, and the table owns its names.
        unsafe {
            *sys::gres_node_state_t_topo_type_id(gpu_mem.counts).add(card) =
                gpu_type.map_or(0, gres_id);
            TextField::new(&mut *sys::gres_node_state_t_topo_type_name(gpu_mem.counts).add(card))
                .set(gpu_type);
        }
    }
}
