//! A job's ledger, from outside. Its user can write anything there, or cut it short, so it is
//! read and never mapped, and decides nothing.

use std::fs::{File, OpenOptions};
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use gpu_mem_ledger::{Ledger, SLOTS, slot_offset};

/// In bytes, by the guard's count or the watchdog's, whichever is higher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Use {
    pub now: u64,
    pub peak: u64,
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

    pub fn read(&self) -> Use {
        let slots = self
            .number(offset_of!(Ledger, slots_used))
            .min(SLOTS as u64) as usize;
        let live = (0..slots).filter(|&slot| self.has_owner(slot));
        let guarded = live.fold(0, |sum: u64, slot| {
            sum.saturating_add(self.number(slot_offset(slot)))
        });
        let now = guarded.max(self.number(offset_of!(Ledger, watched_now)));
        let peaks = [
            offset_of!(Ledger, guarded_peak),
            offset_of!(Ledger, watched_peak),
        ];
        Use {
            now,
            peak: peaks
                .map(|offset| self.number(offset))
                .into_iter()
                .max()
                .unwrap_or(0),
        }
    }

    /// Stores what the watchdog sees. Setting the size keeps the file from filling /run.
    pub fn note_watched(&self, seen: Use) -> io::Result<()> {
        let peak = seen.peak.max(self.number(offset_of!(Ledger, watched_peak)));
        self.0.set_len(size_of::<Ledger>() as u64)?;
        self.0.write_all_at(
            &seen.now.to_ne_bytes(),
            offset_of!(Ledger, watched_now) as u64,
        )?;
        self.0
            .write_all_at(&peak.to_ne_bytes(), offset_of!(Ledger, watched_peak) as u64)
    }
}
