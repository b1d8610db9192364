//! A request that fits the share can still find the card full, while another job is over its own.
//! The watchdog soon ends that job, so the request waits rather than fail.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use rustix::thread::{Timespec, nanosleep};

use crate::abi::Status;
use crate::share::Share;
use crate::system::{self, MIB, SECOND};

/// Twice what the watchdog takes by default.
const LONGEST_WAIT: u64 = 10 * SECOND;
/// After a wait in vain, as when a process outside Slurm fills the card, requests fail at once.
const PAUSE_AFTER_FAILURE: u64 = 600 * SECOND;
const BETWEEN_TRIES: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// What the driver may need beyond the request, as for a memory pool's next chunk.
const ROUNDING: u64 = 64 * MIB;

#[derive(Default)]
pub struct Patience {
    /// The time until which no request waits.
    paused_until: AtomicU64,
}

impl Patience {
    /// Repeats a `call` for up to `bytes` that the driver has just refused, until the card has room.
    #[cold]
    pub fn wait_for_room(
        &self,
        share: &Share,
        bytes: u64,
        refusal: Status,
        call: &dyn Fn() -> Status,
    ) -> Status {
        // Only slurmstepd records a share, and only a Slurm job has a watchdog to wait for.
        let is_in_slurm = share.slot.recorded_share().is_some();
        let began = system::now();
        if !is_in_slurm || began < self.paused_until.load(Relaxed) {
            return refusal;
        }
        let needed = bytes.saturating_add(ROUNDING);
        while system::now() - began < LONGEST_WAIT {
            let card_has_room = share.card.free_bytes().is_some_and(|free| free >= needed);
            // With room on the card the cause is another, such as a memory pool's own limit.
            match call() {
                status if status == refusal && !card_has_room => _ = nanosleep(&BETWEEN_TRIES),
                status => return status,
            }
        }
        self.paused_until
            .store(system::now() + PAUSE_AFTER_FAILURE, Relaxed);
        refusal
    }
}
