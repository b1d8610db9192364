//! Slurm 22.05 does not save a node's table of cards, and can schedule the node before it has
//! registered again: after a takeover, once a job ends there, or if it is dynamic or asleep.
//! Shares and whole-GPU jobs then land on one card (SchedMD bug 14557).
//!
//! So a thread gives such a node a table in which nothing is free: each card has no room, and one
//! more entry for each type holds its whole count, in use. Jobs then wait, and are not refused.
//! The registration has fewer entries, which makes Slurm replace the table.

use std::time::Duration;
use std::{iter, mem, ptr, thread};

use gpu_mem_model::placement::node_gres::{Offer, gpu_count, offers};
use gpu_mem_model::{GPU, GPU_MEM, MOST_GPUS};

use crate::slurm::bitmap::{self, Bitmap};
use crate::slurm::controller::{Locks, NOT_SET, Node, Tables, gres_state, with_nodes_locked};
use crate::slurm::memory::{give_slice, give_text, slice};
use crate::slurm::records::gres_id;
use crate::slurm::watcher::{Watcher, with_waiting_jobs};
use crate::slurm::{conf, sys};

/// Short, so as to be waiting for the lock when a load of the config ends.
const PAUSE: Duration = Duration::from_millis(5);
/// Between loads, nodes can be changed and jobs can come to need those that sleep.
const PAUSES_BETWEEN_PASSES: u32 = 20;

/// Starts the thread, once for the life of slurmctld. Returns whether it runs.
pub fn watch_unheard_nodes() -> bool {
    static WATCHER: Watcher = Watcher::new();
    WATCHER.start("gpu_mem_unheard", watch)
}

/// It never ends, as a backup can take over many times.
fn watch() {
    let mut last_load = Default::default();
    loop {
        for _ in 0..PAUSES_BETWEEN_PASSES {
            thread::sleep(PAUSE);
            let load = load_mark();
            if mem::replace(&mut last_load, load) != load {
                break;
            }
        }
        let any_sleeps = with_nodes_locked(|tables| {
            let nodes: Vec<_> = unheard(tables).collect();
            // SAFETY: under the node write lock.
            nodes.iter().for_each(|node| unsafe { hold_back(node) });
            nodes.iter().any(sleeps)
        });
        // Slurm wakes a node only for a job that it has placed there.
        if any_sleeps && a_job_waits_for_gres() {
            with_nodes_locked(|tables| {
                let sleepers = unheard(tables).filter(sleeps);
                // SAFETY: under the node write lock.
                sleepers.for_each(|node| unsafe { sys::ask_to_power_up(node.record) });
            });
        }
    }
}

/// Changes with each load of the config. Its time alone would not, within one second.
fn load_mark() -> (i64, usize) {
    let _held = Locks::take(sys::slurmctld_lock_t {
        conf: sys::READ_LOCK,
        node: sys::READ_LOCK,
        ..Default::default()
    });
    // SAFETY: under the node lock. A reload makes new records before it frees the old.
    let first_node = unsafe { sys::next_node(&mut 0) };
    (conf::slurm_conf().last_update, first_node.addr())
}

fn unheard(tables: Tables<'_>) -> impl Iterator<Item = Node<'_>> {
    // SAFETY: the state is locked.
    tables
        .gpu_mem_nodes()
        .filter(|node| unsafe { sys::gres_node_state_t_gres_cnt_found(node.memory) } == NOT_SET)
}

fn sleeps(node: &Node) -> bool {
    // SAFETY: the record is locked.
    unsafe { sys::sleeps_in_service(node.record) }
}

fn a_job_waits_for_gres() -> bool {
    let request = sys::job_record_t_gres_list_req;
    with_waiting_jobs(sys::READ_LOCK, request, |jobs| !jobs.is_empty())
}

/// # Safety
/// The node lock is held for writing.
unsafe fn hold_back(node: &Node) {
    let gres = node.gres();
    let cards @ 1..=MOST_GPUS = gpu_count(gres, None) else {
        return;
    };
    let cards = cards as usize;
    for name in [GPU, GPU_MEM] {
        // SAFETY: the caller's promise.
        let Some((_, counts)) = (unsafe { gres_state(node.record, gres_id(name)) }) else {
            continue;
        };
        let offers: Vec<_> = offers(gres).filter(|offer| offer.name == name).collect();
        // SAFETY: the caller's promise. A table's arrays have `topo_cnt` items.
        unsafe {
            if usize::from(sys::gres_node_state_t_topo_cnt(counts)) != cards + offers.len() {
                give_table(counts, cards, &offers);
            }
            // Each time, as a reconfigure zeroes what is in use.
            for (offer, entry) in offers.iter().zip(cards..) {
                *sys::gres_node_state_t_topo_gres_cnt_avail(counts).add(entry) = offer.count;
                *sys::gres_node_state_t_topo_gres_cnt_alloc(counts).add(entry) = offer.count;
            }
        }
    }
}

/// An entry for each card and then for each offer, all with no room.
///
/// # Safety
/// `counts` is a node's state, under the node write lock.
unsafe fn give_table(counts: *mut sys::gres_node_state_t, cards: usize, offers: &[Offer]) {
    let entries = cards + offers.len();
    // A position past the last card is left out.
    let bitmaps: Vec<_> = (0..entries)
        .map(|entry| bitmap::give(cards, &[entry]))
        .collect();
    // Slurm prints the node's `Gres=` from these, and a type of no offer would show there.
    let first_type = offers.first().and_then(|offer| offer.gres_type);
    let types = iter::repeat_n(first_type, cards).chain(offers.iter().map(|offer| offer.gres_type));
    let (ids, names): (Vec<_>, Vec<_>) = types
        .map(|name| (name.map_or(0, gres_id), give_text(name)))
        .unzip();
    // SAFETY: the caller's promise; every array is replaced by one of `topo_cnt` items.
    unsafe {
        let mut in_use = take_use_of_cards(counts, cards);
        in_use.resize(entries, 0);
        sys::gres_node_state_t_set_topo_cnt(counts, entries as u16);
        sys::gres_node_state_t_set_topo_core_bitmap(
            counts,
            give_slice(&vec![ptr::null_mut(); entries]),
        );
        sys::gres_node_state_t_set_topo_gres_bitmap(counts, give_slice(&bitmaps));
        sys::gres_node_state_t_set_topo_gres_cnt_alloc(counts, give_slice(&in_use));
        sys::gres_node_state_t_set_topo_gres_cnt_avail(counts, give_slice(&vec![0; entries]));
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
        let entries = sys::gres_node_state_t_topo_cnt(counts).into();
        let held = sys::gres_node_state_t_topo_gres_cnt_alloc(counts);
        let sizes = sys::gres_node_state_t_topo_gres_cnt_avail(counts);
        let taken = Bitmap::new(sys::gres_node_state_t_gres_bit_alloc(counts));
        let in_use = (0..cards)
            .map(|card| match slice(sizes, entries).get(card) {
                Some(0) => *held.add(card),
                _ => taken.is_some_and(|taken| taken.contains(card)).into(),
            })
            .collect();

        let bitmaps = sys::gres_node_state_t_topo_gres_bitmap(counts);
        let names = sys::gres_node_state_t_topo_type_name(counts);
        for entry in 0..entries {
            sys::slurm_xfree(names.add(entry).cast());
            sys::slurm_bit_free(bitmaps.add(entry));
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
