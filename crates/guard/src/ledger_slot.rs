//! This process's slot in one of its job's ledgers.

use alloc::ffi::CString;
use core::ffi::{CStr, c_int, c_void};
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use gpu_mem_ledger::layout::{
    LEDGER_BYTES, Ledger, SHORTEST_LEDGER, SLOTS, Slot, VERSION, slot_offset,
};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, FallocateFlags, Mode, OFlags, SeekFrom};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const READ_AND_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The bytes in use on the card, counting this process.
#[derive(Clone, Copy)]
pub struct Totals {
    pub job: u64,
    pub step: u64,
}

/// Why a process cannot count its memory with the rest of its job.
pub enum Unusable {
    /// A later release made the ledger, in this version.
    TooNew(u32),
    /// It cannot be opened or mapped, has been cut short, or has no free slot.
    Other,
}

impl From<rustix::io::Errno> for Unusable {
    fn from(_: rustix::io::Errno) -> Self {
        Self::Other
    }
}

pub struct LedgerSlot {
    ledger: &'static Ledger,
    slot: &'static Slot,
    step: u64,
    /// `None` for a private ledger.
    path: Option<CString>,
}

fn open(path: &CStr) -> rustix::io::Result<OwnedFd> {
    fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
}

/// Takes or drops a slot's lock, without waiting. It is an open file description lock, which rustix
/// cannot set. The older kind would be lost whenever the process closed any descriptor of the file.
fn set_lock(file: &OwnedFd, slot: usize, kind: c_int) -> bool {
    let lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: slot_offset(slot) as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0 }
}

fn check_version(file: &OwnedFd) -> Result<(), Unusable> {
    let mut bytes = [0; 4];
    rustix::io::pread(file, &mut bytes, offset_of!(Ledger, version) as u64)?;
    match u32::from_ne_bytes(bytes) {
        version if version > VERSION => Err(Unusable::TooNew(version)),
        _ => Ok(()),
    }
}

/// Touching a mapped page is a SIGBUS if it is past the file's end, or missing on a full file system.
/// Older ledgers are shorter, and have only the pages that were written.
fn ensure_all_pages(file: &OwnedFd) -> Result<(), Unusable> {
    if (fs::seek(file, SeekFrom::End(0))? as usize) < SHORTEST_LEDGER {
        return Err(Unusable::Other);
    }
    Ok(fs::fallocate(
        file,
        FallocateFlags::empty(),
        0,
        LEDGER_BYTES as u64,
    )?)
}

/// Keeps the mapping from a child of `fork`, which would otherwise keep its parent's slot locked.
///
/// # Safety
/// `mapping` is a new, writable mapping of [`LEDGER_BYTES`] that is never unmapped.
unsafe fn as_ledger(mapping: *mut c_void) -> &'static Ledger {
    // SAFETY: the caller's promise. Any bytes are a valid ledger, and all its fields are atomic.
    unsafe {
        let _ = mm::madvise(mapping, LEDGER_BYTES, Advice::LinuxDontFork);
        &*mapping.cast()
    }
}

impl LedgerSlot {
    /// Takes a free slot of the ledger at `path`.
    ///
    /// The mapping keeps the file open, and with it the slot's lock, until the process ends or
    /// execs, whatever the program does with its descriptors.
    pub fn in_file(path: &str, step: u64) -> Result<Self, Unusable> {
        let path = CString::new(path).map_err(|_| Unusable::Other)?;
        let file = open(&path)?;
        check_version(&file)?;
        ensure_all_pages(&file)?;
        let index = (0..SLOTS)
            .find(|&index| set_lock(&file, index, libc::F_WRLCK))
            .ok_or(Unusable::Other)?;
        let (anywhere, shared) = (ptr::null_mut(), MapFlags::SHARED);
        // SAFETY: the kernel chooses the address, and the file is long enough.
        let ledger = unsafe {
            as_ledger(mm::mmap(
                anywhere,
                LEDGER_BYTES,
                READ_AND_WRITE,
                shared,
                &file,
                0,
            )?)
        };
        Ok(Self::occupy(ledger, index, step, Some(path)))
    }

    /// A ledger for this process alone. `None` if the host is out of memory.
    pub fn private(step: u64) -> Option<Self> {
        let (anywhere, private) = (ptr::null_mut(), MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the address.
        let ledger = unsafe {
            as_ledger(mm::mmap_anonymous(anywhere, LEDGER_BYTES, READ_AND_WRITE, private).ok()?)
        };
        Some(Self::occupy(ledger, 0, step, None))
    }

    fn occupy(ledger: &'static Ledger, index: usize, step: u64, path: Option<CString>) -> Self {
        let slot = &ledger.slots[index];
        // The slot may still have the count of a process that has ended.
        slot.bytes.store(0, SeqCst);
        slot.step.store(step, SeqCst);
        ledger.slots_used.fetch_max(index as u32 + 1, SeqCst);
        Self {
            ledger,
            slot,
            step,
            path,
        }
    }

    /// The job's share in bytes, if slurmstepd has written it in the ledger.
    pub fn recorded_share(&self) -> Option<u64> {
        Some(self.ledger.share.load(Relaxed)).filter(|&bytes| bytes > 0)
    }

    #[inline(always)]
    fn used_slots(&self) -> &[Slot] {
        let used = self.ledger.slots_used.load(SeqCst) as usize;
        &self.ledger.slots[..used.min(SLOTS)]
    }

    #[inline(always)]
    pub fn own_bytes(&self) -> u64 {
        self.slot.bytes.load(Relaxed)
    }

    /// Of two processes that add and then read the totals, at least one sees the other's bytes.
    /// The sum wraps, so a change that has wrapped below zero subtracts.
    #[inline(always)]
    pub fn add(&self, bytes: u64) {
        self.slot.bytes.fetch_add(bytes, SeqCst);
    }

    #[inline(always)]
    pub fn subtract(&self, bytes: u64) {
        self.slot.bytes.fetch_sub(bytes, SeqCst);
    }

    /// Call with growth that this process has just added to its slot. The watchdog may have seen it
    /// first and entered it as uncounted, and it must not count twice.
    pub fn take_over_uncounted(&self, bytes: u64) {
        let less = |uncounted: u64| (uncounted > 0).then(|| uncounted.saturating_sub(bytes));
        #[allow(deprecated, reason = "the Rust of `make aarch64` has no `try_update`")]
        let _ = self.ledger.uncounted.fetch_update(SeqCst, SeqCst, less);
    }

    #[inline(always)]
    pub fn totals(&self) -> Totals {
        let mut totals = Totals {
            // Before the slots, or bytes that a process is taking over could be missed in both places.
            job: self.ledger.uncounted.load(Acquire),
            step: 0,
        };
        for slot in self.used_slots() {
            let bytes = slot.bytes.load(SeqCst);
            totals.job = totals.job.saturating_add(bytes);
            if slot.step.load(Relaxed) == self.step {
                totals.step = totals.step.saturating_add(bytes);
            }
        }
        totals
    }

    /// Call after the driver has granted something. A new peak must not count dead processes.
    #[inline(always)]
    pub fn note_peak(&self) {
        let peak = &self.ledger.guarded_peak;
        if self.totals().job > peak.load(Relaxed) {
            self.clear_dead_slots();
            peak.fetch_max(self.totals().job, Relaxed);
        }
    }

    /// Call at a refusal, with what the job would have held without it.
    pub fn note_needed(&self, job_bytes: u64) {
        self.ledger.needed.fetch_max(job_bytes, Relaxed);
    }

    /// Empties the slots of processes that have ended, which are those whose locks can be had.
    pub fn clear_dead_slots(&self) {
        let Some(path) = &self.path else { return };
        let counts_for_another =
            |slot: &Slot| !ptr::eq(slot, self.slot) && slot.bytes.load(Relaxed) != 0;
        if !self.used_slots().iter().any(counts_for_another) {
            return;
        }
        let Ok(file) = open(path) else { return };
        for (index, slot) in self.used_slots().iter().enumerate() {
            if counts_for_another(slot) && set_lock(&file, index, libc::F_WRLCK) {
                slot.bytes.store(0, SeqCst);
                // That may have been the dead process's too. If not, the watchdog writes it again.
                self.ledger.uncounted.store(0, SeqCst);
                set_lock(&file, index, libc::F_UNLCK);
            }
        }
    }
}
