//! The folder of a job that has a share:
//!
//! ```text
//! /run/slurm-gpu-mem/NODE/JOB/share      its grant
//!                            /ledger     for its first card; owned by the job's user
//!                            /ledger.N   the same for each further card, from 1
//!                            /step.PID   locked by that slurmstepd while it lives
//!                            /told.NAME  what the job has been told, and is not to be told again
//!                            /stopped    why the watchdog ended the job
//! ```
//!
//! Only root can list or change the folder, or open any of its files but the ledgers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::fchown;
use std::path::PathBuf;

use gpu_mem_model::Result;

use crate::files::{self, Lock};
use crate::grant::Grant;
use crate::ledger::{LedgerFile, Use};

#[derive(Debug, Clone)]
pub struct JobFolder(pub(crate) PathBuf);

impl JobFolder {
    fn grant_path(&self) -> PathBuf {
        self.0.join("share")
    }

    fn step_path(&self, pid: u32) -> PathBuf {
        self.0.join(format!("step.{pid}"))
    }

    /// `card` is a position in the grant.
    pub fn ledger_path(&self, card: usize) -> PathBuf {
        match card {
            0 => self.0.join("ledger"),
            _ => self.0.join(format!("ledger.{card}")),
        }
    }

    /// `None` if the job has no folder, or the caller is not root.
    pub fn grant(&self) -> Result<Option<Grant>> {
        Grant::read(&self.grant_path())
    }

    /// For when [`Self::grant`] fails: the job's total share, which a record of any version gives.
    pub fn grant_in_total(&self) -> Option<Grant> {
        Grant::read_summary(&self.grant_path())
    }

    /// The job's use of each of its cards. It is empty unless the caller is root or the job's user.
    pub fn uses(&self) -> Result<Vec<Use>> {
        let mut uses = Vec::new();
        while let Some(ledger) = LedgerFile::open(&self.ledger_path(uses.len()))? {
            uses.push(ledger.read());
        }
        Ok(uses)
    }

    /// The pids of the job's live slurmstepds. The lock shows that a pid has not been recycled.
    pub fn stepds(&self) -> Vec<u32> {
        let mut pids = files::numbers_in_names(&self.0, "step.");
        pids.retain(|&pid| {
            files::is_locked_against(&self.step_path(pid), Lock::NonBlockingLockShared)
        });
        pids
    }

    /// For what a job is told only once: true at the first call with this name.
    pub fn is_first_time(&self, name: &str) -> bool {
        let marker = self.0.join(format!("told.{name}"));
        !marker.exists() && files::open_private(&marker).is_ok()
    }

    pub fn note_stopped(&self, reason: &str) -> io::Result<()> {
        files::open_private(&self.0.join("stopped"))?.write_all(reason.as_bytes())
    }

    pub fn why_stopped(&self) -> Option<String> {
        fs::read_to_string(self.0.join("stopped")).ok()
    }

    /// Adds this slurmstepd, for as long as the returned file is open. The first one makes the
    /// folder; a later one leaves it in whatever version it has. Call under the node's lock.
    pub(crate) fn add_own_step(&self, grant: &Grant) -> io::Result<File> {
        // What a killed run of the same job left may be about other cards.
        self.remove_if_ended();
        if !self.0.exists() {
            self.make(grant)?;
        }
        files::lock(&self.step_path(std::process::id()), Lock::LockExclusive)
    }

    fn make(&self, grant: &Grant) -> io::Result<()> {
        files::make_folder(&self.0)?;
        for (position, card) in grant.cards.iter().enumerate() {
            let ledger = files::open_private(&self.ledger_path(position))?;
            fchown(&ledger, Some(grant.user), None)?;
            LedgerFile::begin(ledger, card.bytes())?;
        }
        files::replace(&self.grant_path(), files::ROOT_ONLY, &grant.to_json()?)
    }

    /// Call under the node's lock.
    pub(crate) fn remove_own_step(&self) -> io::Result<()> {
        fs::remove_file(self.step_path(std::process::id()))?;
        self.remove_if_ended();
        Ok(())
    }

    /// Call under the node's lock.
    pub(crate) fn remove_if_ended(&self) {
        if self.stepds().is_empty() {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}
