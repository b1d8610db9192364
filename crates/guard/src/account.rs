//! What this process holds, and whether it may have more.
//!
//! Its slot counts what the hooks have seen, plus the rest of what NVML last reported: contexts,
//! code and the driver's own buffers. Bytes are added before the driver is called and taken off
//! after it has freed them, so the slot is never below the truth.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::ffi::CString;
use alloc::format;
use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};
use core::hash::{BuildHasherDefault, Hasher};
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use gpu_mem_ledger::{Terms, VARIABLE};

use crate::driver::Handle;
use crate::hooks::pools;
use crate::ledger::{Seat, Totals};
use crate::nvml;
use crate::spin::Spin;

const MIB: u64 = 1 << 20;
/// NVML takes about a millisecond, so it is asked only after this much growth.
const MEASURE_EVERY: u64 = 64 * MIB;
/// A large context, for where NVML cannot say.
const ASSUMED_CONTEXT: u64 = 512 * MIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// NVML does not count it for the process.
    Managed,
    /// The driver keeps it for other graphs once it is freed.
    Graph,
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub bytes: u64,
    pub context: Handle,
    pub kind: Kind,
}

/// Addresses are multiples of large powers of two, so both halves of a product are needed.
#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are u64")
    }

    #[inline(always)]
    fn write_u64(&mut self, address: u64) {
        let product = u128::from(address) * 0x9e37_79b9_7f4a_7c15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub type ByHandle<T> = hashbrown::HashMap<Handle, T, BuildHasherDefault<AddressHasher>>;

#[derive(Default)]
pub struct Holdings {
    /// By device pointer or array handle, which share one address space.
    pub allocations: ByHandle<Allocation>,
    /// Physical memory by handle: its bytes, and the references and mappings that keep it.
    pub physical: ByHandle<(u64, u64)>,
    /// The handle that is mapped at each address.
    pub mappings: BTreeMap<u64, Handle>,
    /// Each stream-ordered pool with what it has reserved, or `None` if it is on the host.
    pub pools: Vec<(Handle, Option<u64>)>,
    pub primary_contexts: Vec<(c_int, Handle)>,
    pub contexts: u64,
    pub managed: u64,
    pub spare_for_graphs: u64,
    unseen: u64,
    /// What the contexts took. Memory that is counted but not yet used must not hide it.
    least_unseen: u64,
}

pub struct Account {
    seat: Seat,
    job_limit: u64,
    step_limit: u64,
    pub card: Option<CString>,
    pub holdings: Spin<Holdings>,
    pub uses_pools: AtomicBool,
    has_nvml: AtomicBool,
    measure_above: AtomicU64,
    has_explained: AtomicBool,
}

static ACCOUNT: AtomicPtr<Account> = AtomicPtr::new(ptr::null_mut());

pub fn say(line: &str) {
    // SAFETY: the bytes are the line's.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len()) };
}

/// `None` in a process with no share, where every hook just passes its call on.
#[inline(always)]
pub fn current() -> Option<&'static Account> {
    // SAFETY: an account is never freed.
    unsafe { ACCOUNT.load(Acquire).as_ref() }.or_else(open)
}

#[cold]
fn open() -> Option<&'static Account> {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn __register_atfork(
            prepare: Handler,
            parent: Handler,
            child: Handler,
            owner: *mut c_void,
        ) -> c_int;
    }
    /// A child has none of its parent's GPU memory, nor its slot.
    extern "C" fn forget() {
        ACCOUNT.store(ptr::null_mut(), Release);
    }
    static REGISTERED: AtomicBool = AtomicBool::new(false);

    // SAFETY: getenv gives null or a string, which is parsed at once. The library stays loaded.
    let terms = unsafe {
        let text = libc::getenv(VARIABLE.as_ptr()).as_ref()?;
        if !REGISTERED.swap(true, AcqRel) {
            __register_atfork(None, None, Some(forget), ptr::null_mut());
        }
        Terms::parse(CStr::from_ptr(text).to_str().ok()?)?
    };
    let account = Box::leak(Box::new(Account {
        seat: Seat::take(&terms)?,
        job_limit: terms.job_mib.saturating_mul(MIB),
        step_limit: terms.step_mib.min(terms.job_mib).saturating_mul(MIB),
        card: terms.card.and_then(|uuid| CString::new(uuid).ok()),
        holdings: Spin::default(),
        uses_pools: AtomicBool::new(false),
        has_nvml: AtomicBool::new(false),
        measure_above: AtomicU64::new(0),
        has_explained: AtomicBool::new(false),
    }));
    // A thread that loses this race leaves an empty slot behind.
    let _ = ACCOUNT.compare_exchange(ptr::null_mut(), account, AcqRel, Acquire);
    current()
}

impl Account {
    pub fn limit(&self) -> u64 {
        self.step_limit
    }

    /// What is left under both limits, or `None` if one is passed.
    #[inline(always)]
    fn room(&self, totals: Totals) -> Option<u64> {
        Some(
            self.job_limit
                .checked_sub(totals.job)?
                .min(self.step_limit.checked_sub(totals.step)?),
        )
    }

    #[inline(always)]
    fn try_reserve(&self, bytes: u64) -> bool {
        // A hopeless request must not, even for a moment, get in the way of another process.
        if self
            .room(self.seat.totals())
            .is_none_or(|room| room < bytes)
        {
            return false;
        }
        self.seat.add(bytes);
        let fits = self.room(self.seat.totals()).is_some();
        if !fits {
            self.seat.subtract(bytes);
        }
        fits
    }

    /// Counts `bytes` if they fit. `may_wait` allows waiting for the GPU to finish freeing.
    #[inline(always)]
    pub fn reserve(&self, bytes: u64, may_wait: bool) -> bool {
        if self.seat.own().saturating_add(bytes) > self.measure_above.load(Relaxed) {
            self.measure_before(bytes);
        }
        self.try_reserve(bytes) || self.reserve_after_tidying(bytes, may_wait)
    }

    #[cold]
    fn measure_before(&self, bytes: u64) {
        self.measure();
        let after = self.seat.own().saturating_add(bytes).min(self.step_limit);
        self.measure_above
            .store(after.saturating_add(MEASURE_EVERY), Relaxed);
    }

    #[cold]
    fn reserve_after_tidying(&self, bytes: u64, may_wait: bool) -> bool {
        if may_wait {
            pools::give_back_idle(self);
        }
        self.measure();
        // Two processes that race can each fail on the other's reservation.
        let fits = (0..4).any(|_| {
            // SAFETY: it has no preconditions.
            unsafe { libc::sched_yield() };
            self.try_reserve(bytes)
        });
        if !fits {
            self.explain(&format!("{} MiB more", bytes.div_ceil(MIB)), 0);
        }
        fits
    }

    /// Counts what the driver has already taken.
    pub fn add(&self, bytes: u64) {
        self.seat.add(bytes);
    }

    #[inline(always)]
    pub fn release(&self, bytes: u64) {
        self.seat.subtract(bytes);
    }

    /// Call after the driver has granted something.
    #[inline(always)]
    pub fn note_peak(&self) {
        if self.seat.is_peak(self.seat.totals().job) {
            self.seat.clear_dead();
            self.seat.note_peak(self.seat.totals().job);
        }
    }

    /// Brings the count up to date with the driver's own.
    pub fn measure(&self) {
        pools::settle(self);
        self.seat.clear_dead();
        if !self.has_nvml.load(Relaxed) {
            self.has_nvml.store(nvml::start(), Relaxed);
        }
        let before = self.seat.own();
        let real = nvml::own_bytes(self.card.as_ref());
        self.holdings.with(|holdings| {
            // Other threads may have allocated or freed meanwhile.
            let seen = before
                .max(self.seat.own())
                .saturating_sub(holdings.unseen + holdings.managed);
            let assumed = holdings.contexts * ASSUMED_CONTEXT.min(self.step_limit / 2);
            let unseen = real
                .map_or(assumed, |real| real.saturating_sub(seen))
                .max(holdings.least_unseen);
            self.seat.add(unseen.wrapping_sub(holdings.unseen));
            holdings.unseen = unseen;
        });
    }

    /// Call after a context has been made or destroyed.
    pub fn measure_contexts(&self) {
        self.holdings.with(|holdings| holdings.least_unseen = 0);
        self.measure();
        self.holdings
            .with(|holdings| holdings.least_unseen = holdings.unseen);
    }

    /// For what can be counted only once it exists. If this is false, undo it.
    pub fn still_fits(&self, what: &str, own_before: u64) -> bool {
        let added = self.seat.own().saturating_sub(own_before);
        let fits = added == 0 || self.room(self.seat.totals()).is_some();
        if fits {
            self.note_peak();
        } else {
            self.explain(&format!("{what} of {} MiB", added.div_ceil(MIB)), added);
        }
        fits
    }

    pub fn own(&self) -> u64 {
        self.seat.own()
    }

    pub fn free(&self) -> u64 {
        self.seat.clear_dead();
        self.room(self.seat.totals()).unwrap_or(0)
    }

    /// Once, as frameworks try again and again before they give up.
    fn explain(&self, wanted: &str, counted: u64) {
        if self.has_explained.swap(true, Relaxed) {
            return;
        }
        let totals = self.seat.totals();
        let step_is_tighter = self.step_limit < self.job_limit
            && self.step_limit.saturating_sub(totals.step)
                <= self.job_limit.saturating_sub(totals.job);
        let (whose, limit, used) = if step_is_tighter {
            ("step", self.step_limit, totals.step)
        } else {
            ("job", self.job_limit, totals.job)
        };
        say(&format!(
            "gpu_mem: out of GPU memory: this {whose}'s share is {} MiB, of which it uses {}, and it asked for \
             {wanted}. Request a larger share with --gres=gpu_mem:SIZE\n",
            limit / MIB,
            used.saturating_sub(counted).div_ceil(MIB),
        ));
    }
}
