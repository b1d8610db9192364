//! A job's ledger for one card, from outside the guard. Its user can write anything there, or cut
//! it short, so it is read and never mapped, and decides nothing about any other job.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use gpu_mem_ledger::layout::{LEDGER_BYTES, Ledger, SLOTS, VERSION, slot_offset};
use gpu_mem_model::Result;
use gpu_mem_model::report::usage::{Figures, mib};
use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags};
use rustix::io::FdFlags;
use rustix::process::{Flock, FlockType};

use crate::version;

/// A job's use of one card, in bytes. `now` and `peak` are the guard's count or the watchdog's,
/// whichever is higher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Use {
    /// 0 if the ledger does not say.
    pub share: u64,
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

/// Its owner could hold a lease on the file, for which a blocking open would wait.
fn open_at_once(path: &Path) -> Option<File> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Some(rustix::fs::open(path, flags, Mode::empty()).ok()?.into())
}

impl LedgerFile {
    /// `None` if it cannot be opened, and an error if its version is too new.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let Some(ledger) = open_at_once(path).map(Self) else {
            return Ok(None);
        };
        let found = u32::from_ne_bytes(ledger.bytes_at(offset_of!(Ledger, version)));
        version::check(path, found, VERSION)?;
        Ok(Some(ledger))
    }

    /// Makes an empty file a ledger. `share` is in bytes, and 0 outside Slurm.
    ///
    /// All its pages are taken now: to touch a missing one on a full file system is a SIGBUS.
    pub fn begin(file: &File, share: u64) -> io::Result<()> {
        rustix::fs::fallocate(file, FallocateFlags::empty(), 0, LEDGER_BYTES as u64)?;
        file.write_all_at(&VERSION.to_ne_bytes(), offset_of!(Ledger, version) as u64)?;
        file.write_all_at(&share.to_ne_bytes(), offset_of!(Ledger, share) as u64)
    }

    /// Frees what the file takes beyond a ledger of any version. That counts pages past its end too,
    /// which `fallocate` can add and its length does not show.
    pub(crate) fn cut_back(path: &Path) {
        const MOST_BYTES: u64 = 1 << 20;
        let is_too_large = |file: &std::fs::Metadata| file.blocks() * 512 > MOST_BYTES;
        let too_large = path.metadata().ok().filter(is_too_large);
        if let Some(file) = too_large.and_then(|_| open_at_once(path)) {
            let _ = file.set_len(LEDGER_BYTES as u64);
        }
    }

    /// Makes a ledger with no name, which lasts as long as this process, also through `exec`, and
    /// returns a path to it. Children reach it by that path even if they close their descriptors,
    /// and no other user can.
    pub fn begin_anonymous() -> io::Result<String> {
        const CLEAR_OF_REDIRECTIONS: i32 = 100;
        let file = rustix::fs::memfd_create("gpu-mem-ledger", MemfdFlags::CLOEXEC)?;
        let kept = rustix::io::fcntl_dupfd_cloexec(&file, CLEAR_OF_REDIRECTIONS)?;
        rustix::io::fcntl_setfd(&kept, FdFlags::empty())?;
        Self::begin(&file.into(), 0)?;
        let (pid, descriptor) = (std::process::id(), kept.into_raw_fd());
        Ok(format!("/proc/{pid}/fd/{descriptor}"))
    }

    /// What lies past the file's end reads as zeros.
    fn bytes_at<const LENGTH: usize>(&self, offset: usize) -> [u8; LENGTH] {
        let mut bytes = [0; LENGTH];
        let read = self.0.read_exact_at(&mut bytes, offset as u64);
        read.map_or([0; LENGTH], |()| bytes)
    }

    fn figure(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.bytes_at(offset))
    }

    fn set_figure(&self, offset: usize, figure: u64) -> io::Result<()> {
        self.0.write_all_at(&figure.to_ne_bytes(), offset as u64)
    }

    /// `F_GETLK` also reports the open file description locks that the guard takes.
    fn has_live_owner(&self, slot: usize) -> bool {
        let probe = Flock {
            start: slot_offset(slot) as u64,
            length: 1,
            ..FlockType::WriteLock.into()
        };
        matches!(rustix::process::fcntl_getlk(&self.0, &probe), Ok(Some(_)))
    }

    /// The bytes that the guards of the job's live processes count.
    pub fn guarded(&self) -> u64 {
        let used = u32::from_ne_bytes(self.bytes_at(offset_of!(Ledger, slots_used)));
        (0..SLOTS.min(used as usize))
            .filter(|&slot| self.has_live_owner(slot))
            .map(|slot| self.figure(slot_offset(slot)))
            .fold(0, u64::saturating_add)
    }

    pub fn read(&self) -> Use {
        let watched_now = self.figure(offset_of!(Ledger, watched_now));
        let watched_peak = self.figure(offset_of!(Ledger, watched_peak));
        Use {
            share: self.figure(offset_of!(Ledger, share)),
            now: watched_now.max(self.guarded()),
            peak: watched_peak.max(self.figure(offset_of!(Ledger, guarded_peak))),
            needed: self.figure(offset_of!(Ledger, needed)),
        }
    }

    /// Stores what the watchdog sees.
    pub fn note_watched(&self, now: u64, uncounted: u64) -> io::Result<()> {
        let peak = now.max(self.figure(offset_of!(Ledger, watched_peak)));
        self.set_figure(offset_of!(Ledger, watched_now), now)?;
        self.set_figure(offset_of!(Ledger, watched_peak), peak)?;
        self.set_figure(offset_of!(Ledger, uncounted), uncounted)
    }
}
