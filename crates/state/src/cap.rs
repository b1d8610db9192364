//! The record of the kernel's cap on one job's cgroup, under `KernelCap`.
//!
//! It is beside the job's folder and not in it, as it must outlast a killed slurmstepd until the
//! watchdog has lifted the cap. Whoever reads or writes it holds its lock.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_mem_model::node::cards::Card;
use gpu_mem_model::{Result, refuse};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};

use crate::files::{self, Lock, ROOT_ONLY};
use crate::version::{self, RECORD_VERSION};

pub(crate) const PREFIX: &str = "cap.";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapRecord {
    version: u32,
    pub cards: Vec<CardCap>,
    /// gpu_mem.conf's `DriverTimeout`. The SPANK plugin reads no config itself.
    pub driver_timeout: Duration,
    /// Whether the SPANK plugin has come to it.
    pub was_tried: bool,
    /// The job's cgroup, while it may have a limit.
    pub cgroup: Option<PathBuf>,
    /// The pids of the slurmstepds whose tasks may still run. The last of them lifts the cap.
    pub holders: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardCap {
    pub card: Card,
    pub bytes: u64,
    /// False for a card that has no cap, and is left to the other layers.
    pub is_capped: bool,
}

impl CapRecord {
    /// `shares` has the MiB of each card.
    pub fn new(shares: impl Iterator<Item = (Card, u64)>, driver_timeout: Duration) -> Self {
        let wanted = |(card, mib): (Card, u64)| CardCap {
            card,
            bytes: mib.saturating_mul(1 << 20),
            is_capped: false,
        };
        Self {
            version: RECORD_VERSION,
            cards: shares.map(wanted).collect(),
            driver_timeout,
            was_tried: false,
            cgroup: None,
            holders: Vec::new(),
        }
    }

    pub fn capped_cards(&self) -> impl Iterator<Item = &CardCap> {
        self.cards.iter().filter(|card| card.is_capped)
    }
}

/// A record, for as long as nobody else can change it.
pub struct LockedCap {
    pub record: CapRecord,
    file: File,
}

impl LockedCap {
    /// `None` if there is no record, or `lock` does not wait and another has it.
    pub(crate) fn open(path: &Path, lock: Lock) -> Result<Option<Self>> {
        let file = match File::options().write(true).open(path) {
            Ok(file) => file,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => {
                let path = path.display();
                refuse!(
                    Daemon,
                    "cannot open {path}: {cause}",
                    "see that root can write there"
                )
            }
        };
        if retry_on_intr(|| rustix::fs::flock(&file, lock)).is_err() {
            return Ok(None);
        }
        Ok(version::read_record(path)?.map(|record| Self { record, file }))
    }

    pub fn unlock(self) -> CapRecord {
        self.record
    }

    /// In place, as the lock is on the file. Spaces cover the rest of a longer record, so that the
    /// one write leaves it whole.
    pub fn save(&self) -> io::Result<()> {
        let mut json = serde_json::to_vec(&self.record)?;
        json.resize(json.len().max(self.file.metadata()?.len() as usize), b' ');
        self.file.write_all_at(&json, 0)
    }
}

/// Call under the node's lock.
pub(crate) fn create(path: &Path, record: &CapRecord) -> io::Result<()> {
    files::replace(path, ROOT_ONLY, &serde_json::to_vec(record)?)
}

/// Call under the node's lock, for a job that has no step left.
pub(crate) fn remove_if_lifted(path: &Path) {
    let locked = LockedCap::open(path, Lock::NonBlockingLockExclusive);
    let is_lifted = |cap: &LockedCap| cap.record.cgroup.as_ref().is_none_or(|own| !own.exists());
    if matches!(&locked, Ok(Some(cap)) if is_lifted(cap)) {
        let _ = fs::remove_file(path);
    }
}
