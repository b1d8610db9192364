//! Slurm 22.05 does not save a node's table of cards, and can schedule the node before it has
//! registered again: after a takeover, once a job ends there, or if it is dynamic or asleep.
//! Shares and whole-GPU jobs then land on one card (SchedMD bug 14557). So they wait for the node.

use std::ffi::{c_char, c_int};
use std::iter;

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::placement::node_gres::{Unknown, card_sizes, offered};

use crate::slurm::bitmap::{Bitmap, OwnedBitmap, positions_in};
use crate::slurm::gres_state::{self, GPU_ID, GPU_MEM_ID, GresState, SharingNode};
use crate::slurm::memory::{TextField, name, slice};
use crate::slurm::node_table::NodeTable;
use crate::slurm::records::gres_id;
use crate::slurm::sys;

/// # Safety
/// `job_gres` is null or what a job requests, under the job lock.
unsafe fn asks_for_cards(job_gres: *mut sys::xlist) -> bool {
    // SAFETY: the caller's promise.
    [*GPU_ID, *GPU_MEM_ID]
        .iter()
        .any(|&id| !unsafe { gres_state::with_id(job_gres, id) }.is_empty())
}

/// # Safety
/// The lists are null, or what a job requests and what a node has, under their locks.
pub unsafe fn must_wait_for_node(job_gres: *mut sys::xlist, node_gres: *mut sys::xlist) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        !job_gres.is_null()
            && is_unregistered(SharingNode::new(node_gres))
            && asks_for_cards(job_gres)
    }
}

fn is_unregistered(node: Option<SharingNode>) -> bool {
    node.is_some_and(|node| node.gpu_mem.registered_count().is_none())
}

/// Slurm wakes a node only for a job that it has placed there.
///
/// # Safety
/// `test` would start `job` on some of `nodes`, under the job and node write locks.
pub unsafe fn wake_on_failure(
    job: *mut sys::job_record_t,
    nodes: *mut sys::bitstr_t,
    test: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let nodes =
            Bitmap::new(nodes).filter(|_| asks_for_cards(sys::job_record_t_gres_list_req(job)));
        // The test clears bits.
        let nodes = nodes.map(OwnedBitmap::copy_of);
        let result = test();
        if let Some(nodes) = nodes.filter(|_| result != sys::SUCCESS) {
            for node in NodeTable::locked().nodes() {
                if sys::sleeps_in_service(node.record)
                    && nodes.get().contains(node.index)
                    && is_unregistered(node.sharing())
                {
                    sys::ask_to_power_up(node.record);
                }
            }
        }
        result
    }
}

/// For the first running share that it puts back on such a node, Slurm begins a table with no sizes and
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
