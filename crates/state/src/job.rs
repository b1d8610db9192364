//! The folder of a job that has a share, or whose whole GPUs are measured:
//!
//! ```text
//! /run/slurm-gpu-mem/NODE/JOB/share        its grant
//!                            /ledger       for its first card; owned by the job's user
//!                            /ledger.N     the same for each further card, from 1
//!                            /environment  its variables, for processes that lack them
//!                            /preload      the guard's path, for containers
//!                            /step.PID     locked by that slurmstepd while it lives
//!                            /told.NAME    what the job has been told, and is not to be told again
//!                            /trimmed      the watchdog has ended some of its processes
//!                            /stopped      the watchdog has cancelled it
//! ```
//!
//! Only root can list or change the folder. The last four kinds of file are empty, so root can make
//! them in a folder that the job has filled.

use std::fs::File;
use std::io;
use std::os::unix::fs::fchown;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use gpu_mem_inside::job::{ENVIRONMENT_FILE, LD_PRELOAD, PRELOAD_FILE};
use gpu_mem_ledger::layout::LEDGER_BYTES;
use gpu_mem_model::Result;
use gpu_mem_model::report::usage::Ending;

use crate::enclosure;
use crate::files::{self, Lock, READABLE_BY_ALL, ROOT_ONLY};
use crate::grant::Grant;
use crate::ledger::{LedgerFile, Use};

/// A watchdog of any release holds to a share only the folders that are named by a bare number.
pub(crate) const MEASURED_PREFIX: &str = "measured.";

#[derive(Debug, Clone)]
pub struct JobFolder(pub(crate) PathBuf);

/// For processes that are in a job and lack its variables, such as a login or a container.
#[derive(Debug, Clone, Default)]
pub struct Welcome {
    /// What Slurm may call the job's cgroup.
    pub cgroup_names: Vec<String>,
    /// The variables that give the job's whole share.
    pub variables: Vec<(String, String)>,
}

impl Welcome {
    fn files(&self) -> [(&'static str, String); 2] {
        let (mut environment, mut preload) = (String::new(), String::new());
        for (name, value) in &self.variables {
            environment += &format!("{name}={value}\n");
            if name == LD_PRELOAD {
                preload = format!("{value}\n");
            }
        }
        [(ENVIRONMENT_FILE, environment), (PRELOAD_FILE, preload)]
    }
}

/// What a sweep has found in a job's folder.
#[derive(PartialEq, Eq)]
pub(crate) enum Swept {
    Nothing,
    /// Of a slurmstepd that was killed.
    Leftovers,
    /// Its files are on a mount that this process cannot see.
    Hidden,
}

fn marker_of(ending: Ending) -> &'static str {
    match ending {
        Ending::Processes => "trimmed",
        Ending::Job => "stopped",
    }
}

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

    /// Whether the job has whole GPUs, and is only measured.
    pub(crate) fn is_measured(&self) -> bool {
        let name = self.0.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(MEASURED_PREFIX)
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
        pids.retain(|&pid| self.has_live_stepd(pid));
        pids
    }

    pub(crate) fn has_live_stepd(&self, pid: u32) -> bool {
        files::is_locked_against(&self.step_path(pid), Lock::NonBlockingLockShared)
    }

    /// For what a job is told only once: true at the first call with this name.
    pub fn is_first_time(&self, name: &str) -> bool {
        let marker = self.0.join(format!("told.{name}"));
        !marker.exists() && files::open_private(&marker).is_ok()
    }

    fn lock_grant(&self, lock: Lock) -> io::Result<File> {
        let file = File::open(self.grant_path())?;
        rustix::fs::flock(&file, lock)?;
        Ok(file)
    }

    /// The controller can only replace an AdminComment, so of two edits at once, one is lost. This is
    /// for an edit that can be left for later: `None` while any other holds a lock.
    pub fn try_lock_comment(&self) -> Option<File> {
        self.lock_grant(Lock::NonBlockingLockExclusive).ok()
    }

    /// For an edit that must be made, with or without the lock. It waits briefly for the other kind.
    pub fn lock_comment(&self) -> Option<File> {
        let deadline = Instant::now() + Duration::from_secs(1);
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        loop {
            match self.lock_grant(Lock::NonBlockingLockShared) {
                Err(error) if is_busy(&error) && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(10));
                }
                outcome => return outcome.ok(),
            }
        }
    }

    pub fn note_ending(&self, ending: Ending) -> io::Result<()> {
        files::open_private(&self.0.join(marker_of(ending))).map(drop)
    }

    /// The most that the watchdog has done to the job.
    pub fn ending(&self) -> Option<Ending> {
        let mut endings = [Ending::Job, Ending::Processes].into_iter();
        endings.find(|&ending| self.0.join(marker_of(ending)).exists())
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.join(marker_of(Ending::Job)).exists()
    }

    /// Adds this slurmstepd, for as long as the returned file is open. The first one makes the
    /// folder; a later one leaves it in whatever version it has. Call under the node's lock.
    pub(crate) fn add_own_step(&self, grant: &Grant, welcome: &Welcome) -> io::Result<File> {
        // What a killed run of the same job left may be about other cards.
        if self.stepds().is_empty() {
            enclosure::remove(&self.0);
            self.make(grant, welcome)?;
        }
        files::lock(&self.step_path(std::process::id()), Lock::LockExclusive)
    }

    fn make(&self, grant: &Grant, welcome: &Welcome) -> io::Result<()> {
        let (record, for_all) = (grant.to_json()?, welcome.files());
        let mut lengths = vec![LEDGER_BYTES; grant.cards.len()];
        lengths.extend(for_all.iter().map(|(_, text)| text.len()));
        lengths.push(record.len());
        files::make_folder(&self.0)?;
        enclosure::enclose(&self.0, &lengths);
        for (name, text) in for_all {
            files::create(&self.0.join(name), READABLE_BY_ALL, text.as_bytes())?;
        }
        files::create(&self.grant_path(), ROOT_ONLY, &record)?;
        let mut ledgers = Vec::new();
        for (position, card) in grant.cards.iter().enumerate() {
            let ledger = files::open_private(&self.ledger_path(position))?;
            LedgerFile::begin(&ledger, card.bytes())?;
            ledgers.push(ledger);
        }
        // Last, as from here on the user can take whatever room is left.
        ledgers
            .iter()
            .try_for_each(|ledger| fchown(ledger, Some(grant.user), None))
    }

    /// Call under the node's lock.
    pub(crate) fn remove_own_step(&self) {
        let _ = std::fs::remove_file(self.step_path(std::process::id()));
        if self.stepds().is_empty() {
            enclosure::remove(&self.0);
        }
    }

    /// Removes what ended slurmstepds have left, and what the job's user has added to its ledgers.
    /// Call under the node's lock.
    pub(crate) fn sweep(&self) -> Swept {
        let stepds = files::numbers_in_names(&self.0, "step.").into_iter();
        let (live, ended): (Vec<_>, Vec<_>) = stepds.partition(|&pid| self.has_live_stepd(pid));
        if live.is_empty() && enclosure::is_hidden(&self.0) {
            return Swept::Hidden;
        }
        if live.is_empty() {
            enclosure::remove(&self.0);
            return Swept::Leftovers;
        }
        for &pid in &ended {
            let _ = std::fs::remove_file(self.step_path(pid));
        }
        let paths = (0..).map(|card| self.ledger_path(card));
        for path in paths.take_while(|path| path.exists()) {
            LedgerFile::cut_back(&path);
        }
        if ended.is_empty() {
            Swept::Nothing
        } else {
            Swept::Leftovers
        }
    }
}
