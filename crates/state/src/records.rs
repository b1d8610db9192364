//! A node's folder, which only root can list or change:
//!
//! ```text
//! /run/slurm-gpu-mem/NODE/JOB/          one for each job that has a share and a step here
//!                        /lock          held while a job's folder is made or removed
//!                        /loaded        the cards and pools that slurmd runs with
//!                        /whole-gpus    locked by each slurmstepd that has whole GPUs
//!                        /watchdog      locked by the watchdog
//!                        /watchdog.pid  its pid, for users who cannot open that lock
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use gpu_mem_model::Result;
use gpu_mem_model::node::cards::CardTable;
use serde::{Deserialize, Serialize};

use crate::files::{self, Lock, READABLE_BY_ALL};
use crate::grant::Grant;
use crate::job::JobFolder;
use crate::version::{self, RECORD_VERSION};

const ROOT: &str = "/run/slurm-gpu-mem";

/// What slurmd made of the node's config.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Loaded {
    pub table: CardTable,
    /// The MiB that can be scheduled on each card of the table.
    pub pools: Vec<u64>,
}

/// [`Loaded`] as it is written. Version 1 lacks only the version.
#[derive(Serialize)]
struct LoadedRecord<'a> {
    version: u32,
    table: &'a CardTable,
    pools: &'a [u64],
}

#[derive(Debug, Clone)]
pub struct NodeFolder(PathBuf);

/// A slurmstepd's part in its job's folder. The folder lasts while any of these does.
pub struct Membership {
    node: NodeFolder,
    pub job: JobFolder,
    _step_lock: File,
}

impl NodeFolder {
    pub fn new(node: &str) -> Self {
        Self::under(Path::new(ROOT), node)
    }

    pub fn under(root: &Path, node: &str) -> Self {
        Self(root.join(node))
    }

    pub fn job(&self, id: u32) -> JobFolder {
        JobFolder(self.0.join(id.to_string()))
    }

    pub fn job_ids(&self) -> Vec<u32> {
        files::numbers_in_names(&self.0, "")
    }

    /// Also makes the folder, which a reboot removes.
    fn lock(&self, name: &str, lock: Lock) -> io::Result<File> {
        if let Some(root) = self.0.parent() {
            files::make_folder(root)?;
        }
        files::make_folder(&self.0)?;
        files::lock(&self.0.join(name), lock)
    }

    fn lock_job_folders(&self) -> io::Result<File> {
        self.lock("lock", Lock::LockExclusive)
    }

    /// Records the calling slurmstepd, and its job's grant if it is the job's first.
    pub fn join(&self, grant: &Grant) -> io::Result<Membership> {
        let _lock = self.lock_job_folders()?;
        let job = self.job(grant.job);
        Ok(Membership {
            node: self.clone(),
            _step_lock: job.add_own_step(grant)?,
            job,
        })
    }

    /// Removes the folders that killed slurmstepds have left.
    pub fn sweep(&self) -> io::Result<()> {
        let _lock = self.lock_job_folders()?;
        for id in self.job_ids() {
            self.job(id).remove_if_ended();
        }
        Ok(())
    }

    pub fn note_loaded(&self, loaded: &Loaded) -> io::Result<()> {
        self.sweep()?;
        let json = serde_json::to_vec(&LoadedRecord {
            version: RECORD_VERSION,
            table: &loaded.table,
            pools: &loaded.pools,
        })?;
        files::replace(&self.0.join("loaded"), READABLE_BY_ALL, &json)
    }

    /// `None` if slurmd has not loaded the plugin since the node booted.
    pub fn read_loaded(&self) -> Result<Option<Loaded>> {
        version::read_record(&self.0.join("loaded"))
    }

    /// For callers that can do without it, whatever the reason.
    pub fn loaded(&self) -> Option<Loaded> {
        self.read_loaded().ok()?
    }

    pub fn largest_pool_mib(&self) -> Option<u64> {
        self.loaded()?.pools.into_iter().max()
    }

    /// Marks the node as having a step with whole GPUs, for as long as the file is open.
    pub fn claim_whole_gpus(&self) -> io::Result<File> {
        self.lock("whole-gpus", Lock::LockShared)
    }

    pub fn has_whole_gpu_step(&self) -> bool {
        files::is_locked_against(&self.0.join("whole-gpus"), Lock::NonBlockingLockExclusive)
    }

    /// Marks the node as watched for as long as the file is open. If it already is, the error is
    /// [`io::ErrorKind::WouldBlock`].
    pub fn claim_watch(&self) -> io::Result<File> {
        let claim = self.lock("watchdog", Lock::NonBlockingLockExclusive)?;
        let pid = std::process::id().to_string();
        files::replace(
            &self.0.join("watchdog.pid"),
            READABLE_BY_ALL,
            pid.as_bytes(),
        )?;
        Ok(claim)
    }

    /// Any user can ask this, so it goes by the pid, and does not touch the lock.
    pub fn is_watched(&self) -> bool {
        let pid = fs::read_to_string(self.0.join("watchdog.pid"));
        let command = pid.and_then(|pid| fs::read(format!("/proc/{pid}/cmdline")));
        command.is_ok_and(|words| words.split(|&byte| byte == 0).any(|word| word == b"watch"))
    }
}

impl Membership {
    /// Ends the membership, and with the job's last one its folder.
    pub fn leave(self) -> io::Result<()> {
        let _lock = self.node.lock_job_folders()?;
        self.job.remove_own_step()
    }
}
