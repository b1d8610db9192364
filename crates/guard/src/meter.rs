//! Measures the overhead: what the process holds on a card beyond what the hooks have counted.
//!
//! Only the driver knows it, and NVML's list of processes takes about a millisecond. So the driver is asked
//! whenever the answer could decide a request, and otherwise within a budget of time. The card's
//! free memory, which is cheap to ask for, bounds how much the overhead can have grown.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::books::charge::Sums;
use crate::holdings::Holdings;
use crate::kfd::KfdEntry;
use crate::nvml;
use crate::system::{self, MIB, SECOND};

/// The card's free memory is looked at before this much has been allocated.
const CHECK_EVERY: u64 = 64 * MIB;
/// Smaller allocations are too quick to be worth a look at the clock.
const SLOW_ALLOCATION: u64 = MIB;
/// Measurements that decide nothing may take one part in this many of the time.
const TIME_PER_MEASURING_TIME: u64 = 400;
/// At most this much of the budget is saved up, or owed.
const BUDGET_WINDOW: u64 = 4 * SECOND;
/// What a large context takes, for where NVML cannot say.
const ASSUMED_CONTEXT: u64 = 512 * MIB;

pub struct Meter {
    holdings: &'static Holdings,
    kfd_entry: &'static KfdEntry,
    has_started_nvml: AtomicBool,
    /// The bytes that may be allocated before the next look at the card's free memory.
    until_check: AtomicU64,
    /// The highest [`Self::free_and_listed`] since the last measurement, or 0 if there is none.
    highest_free_and_listed: AtomicU64,
    /// The card's free bytes when the program last asked.
    last_reported_free: AtomicU64,
    /// The time from which the budget allows another measurement.
    next_allowed_at: AtomicU64,
}

/// The books at one moment.
struct Snapshot {
    sums: Sums,
    /// What other threads have asked the driver to allocate or free, with no answer yet.
    in_flight: u64,
}

/// Other threads may allocate and free while the driver is asked, so a range of overheads would
/// explain its figure. This is the one in that range that is nearest to the old overhead.
fn overhead_from(drivers_bytes: u64, before: &Snapshot, after: &Snapshot) -> u64 {
    let (old, new) = (before.sums, after.sums);
    let granted = new.listed_ever.wrapping_sub(old.listed_ever);
    let freed = new.listed_freed.wrapping_sub(old.listed_freed);
    let least_listed = old.listed().saturating_sub(freed);
    let most_listed = (old.listed() + granted)
        .saturating_add(before.in_flight)
        .saturating_add(after.in_flight);
    new.overhead.clamp(
        drivers_bytes.saturating_sub(most_listed),
        drivers_bytes.saturating_sub(least_listed),
    )
}

impl Meter {
    pub fn new(holdings: &'static Holdings, kfd_entry: &'static KfdEntry) -> Self {
        Self {
            holdings,
            kfd_entry,
            has_started_nvml: AtomicBool::new(false),
            until_check: AtomicU64::new(0),
            highest_free_and_listed: AtomicU64::new(0),
            last_reported_free: AtomicU64::new(0),
            next_allowed_at: AtomicU64::new(0),
        }
    }

    fn snapshot(&self) -> Snapshot {
        self.holdings.recount_mem_pools();
        let slot = &self.holdings.share.slot;
        self.holdings.with_books(|books| Snapshot {
            sums: books.sums,
            in_flight: slot.own_bytes().saturating_sub(books.sums.total()),
        })
    }

    /// The card's free bytes plus those that the hooks have counted. Allocations leave this sum
    /// alone, so it falls only when the overhead or another process grows.
    fn free_and_listed(&self) -> Option<u64> {
        let free = self.holdings.share.card.free_bytes()?;
        Some(free + self.holdings.with_books(|books| books.sums.listed()))
    }

    /// Asks the driver, and says whether it knew. If not, the overhead stays as it was.
    pub fn measure(&self) -> bool {
        let card = &self.holdings.share.card;
        let is_amds =
            card.amd_name.is_some() || card.uuid().is_none() && self.kfd_entry.is_in_use();
        if !is_amds && !self.has_started_nvml.load(Acquire) {
            self.has_started_nvml.store(nvml::start(), Release);
        }
        let (share, began) = (&self.holdings.share, system::now());
        share.slot.clear_dead_slots();
        let before = self.snapshot();
        let baseline = self.free_and_listed().unwrap_or(0);
        self.highest_free_and_listed.store(baseline, Relaxed);
        let drivers_bytes = match is_amds {
            true => self
                .kfd_entry
                .own_bytes(card.amd_name.map(|name| name.gpu_id)),
            false => nvml::own_bytes(card.uuid()),
        };
        if let Some(bytes) = drivers_bytes {
            let overhead = overhead_from(bytes, &before, &self.snapshot());
            self.holdings.set_overhead(overhead);
        }
        self.spend_budget_since(began);
        drivers_bytes.is_some()
    }

    fn spend_budget_since(&self, began: u64) {
        let now = system::now();
        let saved_since = now.saturating_sub(BUDGET_WINDOW);
        let from = self.next_allowed_at.load(Relaxed).max(saved_since);
        let next = from + (now - began) * TIME_PER_MEASURING_TIME;
        self.next_allowed_at
            .store(next.min(now + BUDGET_WINDOW), Relaxed);
    }

    /// Call after a context has been made or destroyed. Without NVML, each has an assumed size.
    pub fn measure_contexts(&self) {
        if !self.measure() {
            let each = ASSUMED_CONTEXT.min(self.holdings.share.step_limit / 2);
            let count = self.holdings.with_books(|books| books.contexts.len());
            self.holdings.set_overhead(each * count as u64);
        }
    }

    pub fn measure_within_budget(&self) {
        if system::now() >= self.next_allowed_at.load(Relaxed) {
            self.measure();
            self.holdings.share.slot.note_peak();
        }
    }

    /// Makes the count good enough to say whether `bytes` more fit.
    #[cold]
    pub fn check_overhead(&self, bytes: u64) {
        let most_growth = match self.free_and_listed() {
            Some(now) => match self.highest_free_and_listed.fetch_max(now, Relaxed) {
                0 => u64::MAX,
                highest => highest.saturating_sub(now),
            },
            // With no context in this thread, a library is loaded onto no card.
            None if bytes == 0 => 0,
            None => u64::MAX,
        };
        let room_after = || {
            self.holdings
                .share
                .room()
                .unwrap_or(0)
                .saturating_sub(bytes)
        };
        if most_growth > room_after() {
            self.measure();
        } else {
            self.measure_within_budget();
        }
        self.until_check
            .store((CHECK_EVERY - 1).min(room_after() / 2), Relaxed);
    }

    /// Frees are not added back, so memory that is freed and allocated again is checked again.
    #[inline(always)]
    pub fn before_allocating(&self, bytes: u64) {
        match self.until_check.load(Relaxed).checked_sub(bytes) {
            None => self.check_overhead(bytes),
            Some(left) => {
                self.until_check.store(left, Relaxed);
                if bytes >= SLOW_ALLOCATION {
                    self.measure_within_budget();
                }
            }
        }
    }

    /// For a call that may add overhead that nothing can take back, such as loading a kernel on
    /// first use. Some programs make such a call for each launch, so it only keeps to the budget.
    pub fn after_possible_growth(&self) {
        self.until_check.store(0, Relaxed);
        self.measure_within_budget();
    }

    /// For a call that may give overhead back, which the job's other processes may be waiting for.
    pub fn around_possible_shrinking<T>(&self, call: impl FnOnce() -> T) -> T {
        let before = self.free_and_listed();
        let result = call();
        match (before, self.free_and_listed()) {
            (Some(before), Some(after)) if after > before => _ = self.measure(),
            _ => self.measure_within_budget(),
        }
        result
    }

    /// Call before telling the program what is free. Some ask in a loop, so the ledger is tidied
    /// only when the card's free memory has changed.
    pub fn before_reporting(&self, card_free: u64) {
        self.measure_within_budget();
        if self.last_reported_free.swap(card_free, Relaxed) != card_free {
            self.holdings.share.slot.clear_dead_slots();
            self.holdings.recount_mem_pools();
        }
    }
}
