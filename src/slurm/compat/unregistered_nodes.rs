//! Slurm 22.05 does not save a node's table of cards, and can schedule the node before it has
//! registered again: after a takeover, once a job ends there, or if it is dynamic or asleep.
//! Shares and whole-GPU jobs then land on one card (SchedMD bug 14557).
//!
//! So a thread gives such a node a table in which nothing is free: each card has no room, and one
//! more row for each type holds its whole count, in use. Jobs then wait, and are not refused.
//! The registration has fewer rows, which makes Slurm replace the table.

use std::sync::Once;
use std::time::Duration;
use std::{iter, mem, ptr, thread};

use gpu_mem_model::gres::{Entry, entries};
use gpu_mem_model::placement::node_gres::gpu_count;
use gpu_mem_model::{GPU, GPU_MEM, MOST_GPUS};

use super::threads::{self, OwnThread};
use crate::slurm::bitmap::{self, Bitmap};
use crate::slurm::conf::Conf;
use crate::slurm::memory::{give_slice, give_text, slice};
use crate::slurm::node_table::{GresState, Node, NodeTable};
use crate::slurm::records::gres_id;
use crate::slurm::sys;

/// Short, so as to be waiting for the lock when a load of the config ends.
const PAUSE: Duration = Duration::from_millis(5);
/// Between loads, nodes can be changed and jobs can come to need those that sleep.
const PAUSES_BETWEEN_PASSES: u32 = 20;

/// # Safety
/// This is slurmctld.
pub unsafe fn start() {
    // The controller can load our plugin more than once.
    static STARTED: Once = Once::new();
    // SAFETY: the caller's promise.
    STARTED.call_once(|| unsafe { threads::spawn("gpu_mem_unheard", watch) });
}

/// It never ends, as a backup can take over many times.
fn watch(thread: &mut OwnThread) {
    let mut last_load = Default::default();
    loop {
        for _ in 0..PAUSES_BETWEEN_PASSES {
            thread::sleep(PAUSE);
            let load = load_mark(thread);
            if mem::replace(&mut last_load, load) != load {
                break;
            }
        }
        let any_sleeps = thread.with_nodes_locked_for_writing(|table| {
            let mut any_sleeps = false;
            for node in unregistered(table) {
                // SAFETY: under the node write lock.
                unsafe { hold_back(node) };
                any_sleeps |= sleeps(&node);
            }
            any_sleeps
        });
        // Slurm wakes a node only for a job that it has placed there.
        let request = sys::job_record_t_gres_list_req;
        if any_sleeps && thread.with_waiting_jobs(sys::READ_LOCK, request, |jobs| !jobs.is_empty())
        {
            thread.with_nodes_locked_for_writing(|table| {
                for node in unregistered(table).filter(sleeps) {
                    // SAFETY: under the node write lock.
                    unsafe { sys::ask_to_power_up(node.record) };
                }
            });
        }
    }
}

/// Changes with each load of the config. Its time alone would not, within one second.
fn load_mark(thread: &mut OwnThread) -> (i64, usize) {
    let levels = sys::slurmctld_lock_t {
        conf: sys::READ_LOCK,
        node: sys::READ_LOCK,
        ..Default::default()
    };
    // SAFETY: under the config and node locks. A reload makes new records before it frees the old.
    thread.with_locks(levels, || unsafe {
        (
            Conf::stable().raw().last_update,
            sys::next_node(&mut 0).addr(),
        )
    })
}

fn unregistered(table: NodeTable<'_>) -> impl Iterator<Item = Node<'_>> {
    let nodes = table
        .gpu_mem_nodes()
        .filter(|(_, gpu_mem)| gpu_mem.registered_count().is_none());
    nodes.map(|(node, _)| node)
}

fn sleeps(node: &Node) -> bool {
    // SAFETY: the record is locked.
    unsafe { sys::sleeps_in_service(node.record) }
}

/// # Safety
/// The node lock is held for writing.
unsafe fn hold_back(node: Node) {
    let gres = node.gres();
    let cards @ 1..=MOST_GPUS = gpu_count(gres, None) else {
        return;
    };
    let cards = cards as usize;
    for name in [GPU, GPU_MEM] {
        let Some(GresState { counts, .. }) = node.gres_state(name) else {
            continue;
        };
        let offers: Vec<_> = entries(gres).filter(|offer| offer.name == name).collect();
        // SAFETY: the caller's promise. A table's arrays have `topo_cnt` items.
        unsafe {
            if usize::from(sys::gres_node_state_t_topo_cnt(counts)) != cards + offers.len() {
                give_table(counts, cards, &offers);
            }
            // Each time, as a reconfigure zeroes what is in use.
            for (offer, row) in offers.iter().zip(cards..) {
                *sys::gres_node_state_t_topo_gres_cnt_avail(counts).add(row) = offer.count();
                *sys::gres_node_state_t_topo_gres_cnt_alloc(counts).add(row) = offer.count();
            }
        }
    }
}

/// A row for each card and then for each entry of `Gres=`, all with no room.
///
/// # Safety
/// `counts` is a node's state, under the node write lock.
unsafe fn give_table(counts: *mut sys::gres_node_state_t, cards: usize, offers: &[Entry]) {
    let rows = cards + offers.len();
    // A position past the last card is left out.
    let bitmaps: Vec<_> = (0..rows).map(|row| bitmap::give(cards, &[row])).collect();
    // Slurm prints the node's `Gres=` from these, and a type of no offer would show there.
    let first_type = offers.first().and_then(|offer| offer.gres_type());
    let types =
        iter::repeat_n(first_type, cards).chain(offers.iter().map(|offer| offer.gres_type()));
    let (ids, names): (Vec<_>, Vec<_>) = types
        .map(|name| (name.map_or(0, gres_id), give_text(name)))
        .unzip();
    // SAFETY: the caller's promise; every array is replaced by one of `topo_cnt` items.
    unsafe {
        let mut in_use = take_use_of_cards(counts, cards);
        in_use.resize(rows, 0);
        sys::gres_node_state_t_set_topo_cnt(counts, rows as u16);
        sys::gres_node_state_t_set_topo_core_bitmap(
            counts,
            give_slice(&vec![ptr::null_mut(); rows]),
        );
        sys::gres_node_state_t_set_topo_gres_bitmap(counts, give_slice(&bitmaps));
        sys::gres_node_state_t_set_topo_gres_cnt_alloc(counts, give_slice(&in_use));
        sys::gres_node_state_t_set_topo_gres_cnt_avail(counts, give_slice(&vec![0; rows]));
        sys::gres_node_state_t_set_topo_type_id(counts, give_slice(&ids));
        sys::gres_node_state_t_set_topo_type_name(counts, give_slice(&names));
    }
}

/// What running jobs hold of each card. Frees any table so far, Slurm's or ours; neither has cores.
///
/// # Safety
/// As for [`give_table`], and the caller sets every pointer anew.
unsafe fn take_use_of_cards(counts: *mut sys::gres_node_state_t, cards: usize) -> Vec<u64> {
    // SAFETY: the caller's promise. Each array is null or has `topo_cnt` items, which it owns.
    unsafe {
        let rows = sys::gres_node_state_t_topo_cnt(counts).into();
        let held = sys::gres_node_state_t_topo_gres_cnt_alloc(counts);
        let sizes = sys::gres_node_state_t_topo_gres_cnt_avail(counts);
        let taken = Bitmap::new(sys::gres_node_state_t_gres_bit_alloc(counts));
        let in_use = (0..cards)
            .map(|card| match slice(sizes, rows).get(card) {
                Some(0) => *held.add(card),
                _ => taken.is_some_and(|taken| taken.contains(card)).into(),
            })
            .collect();

        let bitmaps = sys::gres_node_state_t_topo_gres_bitmap(counts);
        let names = sys::gres_node_state_t_topo_type_name(counts);
        for row in 0..rows {
            sys::slurm_xfree(names.add(row).cast());
            sys::slurm_bit_free(bitmaps.add(row));
        }
        for mut array in [
            bitmaps.cast(),
            names.cast(),
            held.cast(),
            sizes.cast(),
            sys::gres_node_state_t_topo_core_bitmap(counts).cast(),
            sys::gres_node_state_t_topo_type_id(counts).cast(),
        ] {
            sys::slurm_xfree(&raw mut array);
        }
        in_use
    }
}
