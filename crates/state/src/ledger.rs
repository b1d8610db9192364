//! A job's ledger, from outside. Its user can write anything there, or cut it short, so it is
//! read and never mapped, and decides nothing about any other job.

use std::fs::{File, OpenOptions};
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use gpu_mem_ledger::{Ledger, SLOTS, slot_offset};
use gpu_mem_model::report::usage::{Figures, mib};

/// In bytes. The first two are the guard's count or the watchdog's, whichever is higher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Use {
    pub now: u64,
    pub peak: u64,
    /// The most that the job would have held, had a refused request been granted.
    pub needed: u64,
}

impl Use {
    pub fn figures(self) -> Figures {
        Figures {
            peak: mib(self.peak),
            needed: mib(self.needed),
        }
    }
}

pub struct LedgerFile(File);

impl LedgerFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Its owner could hold a lease on it, for which a plain open would wait.
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .map(Self)
    }

    fn number(&self, offset: usize) -> u64 {
        let mut bytes = [0; 8];
        self.0
            .read_exact_at(&mut bytes, offset as u64)
            .map_or(0, |()| u64::from_ne_bytes(bytes))
    }

    fn has_owner(&self, slot: usize) -> bool {
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: slot_offset(slot) as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and the call only fills in `lock`.
        let asked = unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_OFD_GETLK, &mut lock) };
        asked == 0 && lock.l_type != libc::F_UNLCK as i16
    }

    fn set_number(&self, offset: usize, number: u64) -> io::Result<()> {
        self.0.write_all_at(&number.to_ne_bytes(), offset as u64)
    }

    /// Makes an empty file the ledger of a job with this share.
    pub(crate) fn begin(file: File, share_bytes: u64) -> io::Result<()> {
        file.set_len(size_of::<Ledger>() as u64)?;
        Self(file).set_number(offset_of!(Ledger, share), share_bytes)
    }

    /// What the guards of the job's live processes count.
    pub fn guarded(&self) -> u64 {
        let slots = self
            .number(offset_of!(Ledger, slots_used))
            .min(SLOTS as u64) as usize;
        let live = (0..slots).filter(|&slot| self.has_owner(slot));
        live.map(|slot| self.number(slot_offset(slot)))
            .fold(0, u64::saturating_add)
    }

    pub fn read(&self) -> Use {
        let guarded_peak = self.number(offset_of!(Ledger, guarded_peak));
        Use {
            now: self
                .guarded()
                .max(self.number(offset_of!(Ledger, watched_now))),
            peak: guarded_peak.max(self.number(offset_of!(Ledger, watched_peak))),
            needed: self.number(offset_of!(Ledger, needed)),
        }
    }

    /// Stores what the watchdog sees. Setting the size keeps the file from filling /run.
    pub fn note_watched(&self, now: u64, uncounted: u64) -> io::Result<()> {
        let peak = now.max(self.number(offset_of!(Ledger, watched_peak)));
        self.0.set_len(size_of::<Ledger>() as u64)?;
        self.set_number(offset_of!(Ledger, watched_now), now)?;
        self.set_number(offset_of!(Ledger, watched_peak), peak)?;
        self.set_number(offset_of!(Ledger, uncounted), uncounted)
    }
}
