//! Decides whether this process may have more memory on one card.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Status};
use crate::capture::Captures;
use crate::driver::Api;
use crate::holdings::Holdings;
use crate::kfd::KfdEntry;
use crate::meter::Meter;
use crate::patience::Patience;
use crate::share::Share;
use crate::system::{MIB, tell_user};

/// Two processes that reserve at once can each fail on the other's reservation.
const TRIES_AGAINST_RACES: usize = 4;

pub struct Account {
    pub holdings: &'static Holdings,
    pub meter: Meter,
    captures: &'static Captures,
    patience: Patience,
    has_explained_a_refusal: AtomicBool,
}

impl Account {
    /// An account lasts as long as its process.
    pub fn new(share: Share, captures: &'static Captures, kfd_entry: &'static KfdEntry) -> Self {
        let holdings = Box::leak(Box::new(Holdings::new(share)));
        Self {
            holdings,
            meter: Meter::new(holdings, kfd_entry),
            captures,
            patience: Patience::default(),
            has_explained_a_refusal: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn share(&self) -> &Share {
        &self.holdings.share
    }

    /// Counts `bytes` if they fit, and otherwise tells the user.
    #[inline(always)]
    pub fn reserve(&self, bytes: u64) -> bool {
        self.meter.before_allocating(bytes);
        self.share().try_reserve(bytes) || self.reserve_or_refuse(bytes)
    }

    #[cold]
    fn reserve_or_refuse(&self, bytes: u64) -> bool {
        let fits = self.reserve_after_tidying(bytes);
        if !fits {
            self.refuse_more(bytes);
        }
        fits
    }

    /// Trims and measures first, as nothing is refused on a count that may be out of date.
    #[cold]
    pub fn reserve_after_tidying(&self, bytes: u64) -> bool {
        self.trim_mem_pools();
        self.meter.measure();
        (0..TRIES_AGAINST_RACES).any(|_| {
            rustix::thread::sched_yield();
            self.share().try_reserve(bytes)
        })
    }

    /// For after a growth that was not reserved: whether the job is within its limits, or can be
    /// brought within them by tidying.
    pub fn is_within_limits(&self) -> bool {
        self.share().room().is_some() || self.reserve_after_tidying(0)
    }

    pub fn trim_mem_pools(&self) {
        self.holdings.trim_mem_pools(self.captures);
    }

    /// Makes a call that takes up to `bytes`, which fit the share. If the card is full, it waits.
    #[inline(always)]
    pub fn call_patiently(&self, api: Api, bytes: u64, call: impl Fn() -> Status) -> Status {
        match call() {
            refusal if refusal == api.out_of_memory() => {
                self.patience
                    .wait_for_room(self.share(), bytes, refusal, &call)
            }
            status => status,
        }
    }

    /// For memory whose size is known beforehand. It reserves `bytes` and makes the `call`. If that
    /// succeeds, `enter_in_books` must enter a charge of the same size.
    #[inline(always)]
    pub fn allocate(
        &self,
        api: Api,
        bytes: u64,
        call: impl Fn() -> Status,
        enter_in_books: impl FnOnce(),
    ) -> Status {
        if !self.reserve(bytes) {
            return api.out_of_memory();
        }
        let status = self.call_patiently(api, bytes, call);
        if status == CUDA_SUCCESS {
            enter_in_books();
            self.share().slot.note_peak();
        } else {
            self.holdings.release(bytes);
        }
        status
    }

    /// For what has a size only once it exists, such as a context or a library. `make` must also
    /// bring the overhead up to date. Undoing may wait for the GPU, so during a stream capture the
    /// thing stays, and the next allocation is refused instead.
    pub fn make_or_undo(
        &self,
        what: &str,
        make: impl Fn() -> Status,
        undo: impl FnOnce(),
    ) -> Status {
        let before = self.holdings.overhead();
        let status = self.call_patiently(Api::Cuda, self.share().room().unwrap_or(0), &make);
        if status != CUDA_SUCCESS {
            return status;
        }
        let fits = self.holdings.overhead() <= before || self.is_within_limits();
        let with_it = self.holdings.overhead();
        if fits || !self.captures.unless_underway(undo) {
            self.share().slot.note_peak();
            return CUDA_SUCCESS;
        }
        self.meter.measure();
        match with_it.saturating_sub(self.holdings.overhead()) {
            // Undoing it freed nothing, so the growth was a launch's, and no reason to refuse this.
            0 => make(),
            bytes => self.refuse(&format!("{what} of {} MiB", bytes.div_ceil(MIB)), bytes),
        }
    }

    #[cold]
    pub fn refuse_more(&self, bytes: u64) -> Status {
        self.refuse(&format!("{} MiB more", bytes.div_ceil(MIB)), bytes)
    }

    /// Notes how large a share would have been enough. Only the first refusal is explained, as
    /// frameworks try again and again before they give up.
    #[cold]
    fn refuse(&self, wanted: &str, bytes: u64) -> Status {
        let slot = &self.share().slot;
        slot.note_needed(slot.totals().job.saturating_add(bytes));
        slot.note_peak();
        if !self.has_explained_a_refusal.swap(true, Relaxed) {
            tell_user(&explain_refusal(self.share(), wanted));
        }
        CUDA_ERROR_OUT_OF_MEMORY
    }
}

/// Names the limit that has less room left, and the card if the job has several.
fn explain_refusal(share: &Share, wanted: &str) -> String {
    let totals = share.slot.totals();
    let step_is_tighter = share.step_limit < share.job_limit
        && share.step_limit.saturating_sub(totals.step)
            <= share.job_limit.saturating_sub(totals.job);
    let (whose, limit, used) = if step_is_tighter {
        ("step", share.step_limit, totals.step)
    } else {
        ("job", share.job_limit, totals.job)
    };
    let of_card = match share.card.uuid() {
        Some(uuid) if !share.card.is_only_card() => format!(" of {}", uuid.to_string_lossy()),
        _ => String::new(),
    };
    format!(
        "gpu_mem: out of GPU memory: this {whose}'s share{of_card} is {} MiB, of which it uses {}, and it \
         asked for {wanted}. Request a larger share with --gres=gpu_mem:SIZE\n",
        limit / MIB,
        used.div_ceil(MIB),
    )
}
