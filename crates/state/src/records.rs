//! What slurmstepd records, as root, about each job that has a share:
//!
//! ```text
//! /run/slurm-gpu-mem/NODE/JOB/share      the record
//!                            /ledger     owned by the job's user
//!                            /step.PID   locked by that slurmstepd while it lives
//!                            /told.NAME  what the job has been told, and is not to be told again
//!                            /stopped    why the watchdog ended the job
//! /run/slurm-gpu-mem/NODE/loaded         the cards and pools that slurmd runs with
//!                        /whole-gpus     locked by each slurmstepd that has whole GPUs
//! ```
//!
//! Only root can list or change the folders, or open any of a job's files but the ledger.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use gpu_mem_model::node::cards::CardTable;
use serde::{Deserialize, Serialize};

use crate::ledger::LedgerFile;
use crate::lock::flock;

const ROOT: &str = "/run/slurm-gpu-mem";

/// A running watchdog may be of an older or a newer release, so fields may come and go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub job: u32,
    pub user: u32,
    pub mib: u64,
    /// The card's UUID, where NVML knows it.
    pub card: Option<String>,
    pub peak_notice: bool,
    pub peak_in_admin_comment: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loaded {
    pub table: CardTable,
    pub pools: Vec<u64>,
}

#[derive(Debug, Clone)]
pub struct NodeFolder(PathBuf);

#[derive(Debug, Clone)]
pub struct JobFolder(PathBuf);

/// A slurmstepd's part in a job's record. The record lasts while any of these does.
pub struct Membership {
    node: NodeFolder,
    pub job: JobFolder,
    step: File,
}

fn root_only(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
}

/// Others can pass through it to a ledger, whatever the umask.
fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

/// Whether a lock of this kind would have to wait.
fn is_locked_against(path: &Path, kind: libc::c_int) -> bool {
    let probe = File::open(path).and_then(|file| flock(&file, kind | libc::LOCK_NB));
    probe.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The numbers that follow `prefix` in the names in a folder.
fn numbered(folder: &Path, prefix: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix(prefix)?
                .parse()
                .ok()
        })
        .collect()
}

impl NodeFolder {
    pub fn new(node: &str) -> Self {
        Self(Path::new(ROOT).join(node))
    }

    pub fn job(&self, id: u32) -> JobFolder {
        JobFolder(self.0.join(id.to_string()))
    }

    pub fn job_ids(&self) -> Vec<u32> {
        numbered(&self.0, "")
    }

    fn lock_file(&self, name: &str, operation: libc::c_int) -> io::Result<File> {
        make_folder(Path::new(ROOT))?;
        make_folder(&self.0)?;
        let file = root_only(&self.0.join(name))?;
        flock(&file, operation).map(|()| file)
    }

    /// Records the calling slurmstepd, and its job if it is the first.
    pub fn join(&self, share: &Share) -> io::Result<Membership> {
        let _lock = self.lock_file("lock", libc::LOCK_EX)?;
        let job = self.job(share.job);
        // What a killed run of the same job left may be about another card.
        job.remove_if_ended();
        if !job.0.exists() {
            make_folder(&job.0)?;
            let ledger = root_only(&job.ledger())?;
            fchown(&ledger, Some(share.user), None)?;
            LedgerFile::begin(ledger, share.mib << 20)?;
            root_only(&job.0.join("share"))?.write_all(&serde_json::to_vec(share)?)?;
        }
        let step = root_only(&job.0.join(format!("step.{}", std::process::id())))?;
        flock(&step, libc::LOCK_EX)?;
        Ok(Membership {
            node: self.clone(),
            job,
            step,
        })
    }

    /// Removes what killed slurmstepds have left.
    pub fn sweep(&self) -> io::Result<()> {
        let _lock = self.lock_file("lock", libc::LOCK_EX)?;
        self.job_ids()
            .into_iter()
            .for_each(|id| self.job(id).remove_if_ended());
        Ok(())
    }

    /// Writes a file that anyone can read, and that nobody ever locks.
    fn publish(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let draft = self.0.join(format!("{name}.new"));
        fs::write(&draft, contents)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        fs::rename(draft, self.0.join(name))
    }

    pub fn note_loaded(&self, loaded: &Loaded) -> io::Result<()> {
        self.sweep()?;
        self.publish("loaded", &serde_json::to_vec(loaded)?)
    }

    pub fn loaded(&self) -> Option<Loaded> {
        serde_json::from_slice(&fs::read(self.0.join("loaded")).ok()?).ok()
    }

    pub fn largest_pool_mib(&self) -> Option<u64> {
        self.loaded()?.pools.into_iter().max()
    }

    /// Marks the node as having a step with whole GPUs, for as long as the file is open.
    pub fn claim_whole_gpus(&self) -> io::Result<File> {
        self.lock_file("whole-gpus", libc::LOCK_SH)
    }

    pub fn has_whole_gpu_step(&self) -> bool {
        is_locked_against(&self.0.join("whole-gpus"), libc::LOCK_EX)
    }

    /// Marks the node as watched for as long as the file is open. Fails if it already is.
    pub fn claim_watch(&self) -> io::Result<File> {
        let claim = self.lock_file("watchdog", libc::LOCK_EX | libc::LOCK_NB)?;
        self.publish("watchdog.pid", std::process::id().to_string().as_bytes())
            .map(|()| claim)
    }

    /// Any user can ask this, so it does not touch the lock.
    pub fn is_watched(&self) -> bool {
        let pid = fs::read_to_string(self.0.join("watchdog.pid"));
        let command = pid.and_then(|pid| fs::read(format!("/proc/{pid}/cmdline")));
        command.is_ok_and(|words| words.split(|&byte| byte == 0).any(|word| word == b"watch"))
    }
}

impl JobFolder {
    pub fn share(&self) -> Option<Share> {
        serde_json::from_slice(&fs::read(self.0.join("share")).ok()?).ok()
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger")
    }

    /// The pids of the job's live slurmstepds. A lock shows that a pid has not been recycled.
    pub fn stepds(&self) -> Vec<u32> {
        let mut pids = numbered(&self.0, "step.");
        pids.retain(|pid| is_locked_against(&self.0.join(format!("step.{pid}")), libc::LOCK_SH));
        pids
    }

    /// For what a job is told only once: true at the first call with this name.
    pub fn is_first_time(&self, name: &str) -> bool {
        let marker = self.0.join(format!("told.{name}"));
        !marker.exists() && root_only(&marker).is_ok()
    }

    pub fn note_stopped(&self, reason: &str) -> io::Result<()> {
        root_only(&self.0.join("stopped"))?.write_all(reason.as_bytes())
    }

    pub fn why_stopped(&self) -> Option<String> {
        fs::read_to_string(self.0.join("stopped")).ok()
    }

    fn remove_if_ended(&self) {
        if self.stepds().is_empty() {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}

impl Membership {
    /// Ends the membership, and with the last one the record.
    pub fn leave(self) -> io::Result<()> {
        let _lock = self.node.lock_file("lock", libc::LOCK_EX)?;
        fs::remove_file(self.job.0.join(format!("step.{}", std::process::id())))?;
        drop(self.step);
        self.job.remove_if_ended();
        Ok(())
    }
}
