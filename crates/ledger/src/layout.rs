//! The ledger: a file in which one job's guarded processes count their memory on one card.
//!
//! Each process maps it, writes only its own slot, and holds a kernel lock on that slot while it
//! lives. There is no total and no mutex, so a process that is killed leaves nothing half done.
//! The job's user owns the file, so root takes what it holds as information only.
//!
//! A job has a file for each card, and not one long file, because a watchdog cuts the file named
//! `ledger` to the length that it knows. An older watchdog would then unmap the later cards' pages
//! under the job, which is a SIGBUS.

use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The newest layout that this release reads, and the one that it writes.
pub const VERSION: u32 = 2;
/// The most CUDA processes that a job can have on a node.
pub const SLOTS: usize = 4096;
pub const LEDGER_BYTES: usize = size_of::<Ledger>();
/// The oldest ledgers end with their slots. Whoever needs the rest adds it as zeros.
pub const SHORTEST_LEDGER: usize = slot_offset(SLOTS);

/// The figures are bytes. All zeros is an empty ledger.
#[repr(C)]
pub struct Ledger {
    /// One more than the highest slot ever taken.
    pub slots_used: AtomicU32,
    /// It stays at this offset in every version. Version 1 has the same layout, and 0 here: its
    /// `slots_used` has 64 bits, of which these are the upper half.
    pub version: AtomicU32,
    /// The highest sum of the slots.
    pub guarded_peak: AtomicU64,
    /// What the watchdog last saw the job hold.
    pub watched_now: AtomicU64,
    /// The most that the watchdog has seen the job hold.
    pub watched_peak: AtomicU64,
    pub slots: [Slot; SLOTS],
    /// The job's share of the card, which slurmstepd writes so that edited terms cannot raise it.
    /// It is 0 outside Slurm, and in the oldest ledgers.
    pub share: AtomicU64,
    /// The most that the job would have held, had a refused request been granted.
    pub needed: AtomicU64,
    /// While the job is over its share: what the watchdog sees beyond the sum of the slots.
    pub uncounted: AtomicU64,
}

const _: () = assert!(
    cfg!(target_endian = "little"),
    "`version` must be the upper half of version 1's `slots_used`"
);

/// One process's count.
#[repr(C)]
pub struct Slot {
    pub bytes: AtomicU64,
    /// Slots with the same number are under one step's limit.
    pub step: AtomicU64,
}

/// Where a slot is in the file, which is also the byte that its owner locks.
pub const fn slot_offset(slot: usize) -> usize {
    offset_of!(Ledger, slots) + slot * size_of::<Slot>()
}
