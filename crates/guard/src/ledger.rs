//! This process's slot in its job's ledger.

use alloc::ffi::CString;
use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use gpu_mem_ledger::{Ledger, SLOTS, Slot, Terms, slot_offset};

/// What is in use, in bytes, counting this process.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub job: u64,
    pub step: u64,
}

pub struct Seat {
    ledger: &'static Ledger,
    slot: &'static Slot,
    step: u64,
    /// `None` for a private ledger.
    path: Option<CString>,
}

/// Takes or drops a slot's lock, without waiting. The lock belongs to the open file.
fn set_lock(file: c_int, slot: usize, kind: c_int) -> bool {
    let lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: slot_offset(slot) as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the call only reads `lock`.
    unsafe { libc::fcntl(file, libc::F_OFD_SETLK, &lock) == 0 }
}

fn with_open<T>(path: &CString, work: impl FnOnce(c_int) -> Option<T>) -> Option<T> {
    // SAFETY: a C string; the descriptor is ours to close.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        let result = (file >= 0).then(|| work(file))?;
        libc::close(file);
        result
    }
}

/// A child of fork gets no copy, and so does not keep its parent's slot alive.
fn map(file: c_int, sharing: c_int) -> Option<&'static Ledger> {
    let size = size_of::<Ledger>();
    // SAFETY: the mapping is never undone, and any bytes are a valid ledger.
    unsafe {
        let at = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ | libc::PROT_WRITE,
            sharing,
            file,
            0,
        );
        (at != libc::MAP_FAILED).then(|| {
            libc::madvise(at, size, libc::MADV_DONTFORK);
            &*at.cast()
        })
    }
}

impl Seat {
    /// Where the file cannot be used, as in a container that lacks it, the ledger is private.
    ///
    /// The mapping keeps the file open, and with it the lock, until the process ends or execs,
    /// whatever it does with its descriptors.
    pub fn take(terms: &Terms) -> Option<Self> {
        let path = CString::new(terms.ledger).ok()?;
        let shared = with_open(&path, |file| {
            // SAFETY: it has no preconditions.
            let whole =
                unsafe { libc::lseek(file, 0, libc::SEEK_END) } >= size_of::<Ledger>() as i64;
            let slot = (0..SLOTS).find(|&slot| whole && set_lock(file, slot, libc::F_WRLCK))?;
            Some((map(file, libc::MAP_SHARED)?, slot))
        });
        let (ledger, slot) = match shared {
            Some(seat) => seat,
            None => (map(-1, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS)?, 0),
        };
        let own = ledger.slots.get(slot)?;
        own.bytes.store(0, SeqCst);
        own.step.store(terms.step, SeqCst);
        ledger.slots_used.fetch_max(slot as u64 + 1, SeqCst);
        Some(Self {
            ledger,
            slot: own,
            step: terms.step,
            path: shared.map(|_| path),
        })
    }

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        &self.ledger.slots[..(self.ledger.slots_used.load(SeqCst) as usize).min(SLOTS)]
    }

    #[inline(always)]
    pub fn own(&self) -> u64 {
        self.slot.bytes.load(Relaxed)
    }

    /// Of two processes that add and then read the totals, at least one sees the other's bytes.
    #[inline(always)]
    pub fn add(&self, bytes: u64) {
        self.slot.bytes.fetch_add(bytes, SeqCst);
    }

    #[inline(always)]
    pub fn subtract(&self, bytes: u64) {
        self.slot.bytes.fetch_sub(bytes, SeqCst);
    }

    #[inline(always)]
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for slot in self.slots() {
            let bytes = slot.bytes.load(SeqCst);
            totals.job = totals.job.saturating_add(bytes);
            if slot.step.load(Relaxed) == self.step {
                totals.step = totals.step.saturating_add(bytes);
            }
        }
        totals
    }

    #[inline(always)]
    pub fn is_peak(&self, job_bytes: u64) -> bool {
        job_bytes > self.ledger.guarded_peak.load(Relaxed)
    }

    pub fn note_peak(&self, job_bytes: u64) {
        self.ledger.guarded_peak.fetch_max(job_bytes, Relaxed);
    }

    /// Empties the slots of processes that have ended: those whose locks can be had.
    pub fn clear_dead(&self) {
        let others = || {
            self.slots()
                .iter()
                .enumerate()
                .filter(|(_, slot)| !ptr::eq(*slot, self.slot) && slot.bytes.load(Relaxed) != 0)
        };
        let Some(path) = self.path.as_ref().filter(|_| others().next().is_some()) else {
            return;
        };
        with_open(path, |file| {
            for (index, slot) in others().filter(|(index, _)| set_lock(file, *index, libc::F_WRLCK))
            {
                slot.bytes.store(0, SeqCst);
                set_lock(file, index, libc::F_UNLCK);
            }
            Some(())
        });
    }
}
