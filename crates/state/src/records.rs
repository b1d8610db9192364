//! A node's folder, which only root can list or change:
//!
//! ```text
//! /run/slurm-gpu-mem/NODE/JOB/          one for each job that has a share and a step here
//!                        /measured.JOB/ the same for a job with whole GPUs, under `MeasureWholeGpus`
//!                        /cap.JOB       under `KernelCap`: the job's cap, until it is lifted
//!                        /cap-fault     why the last cap that failed did so
//!                        /no-share.*    one for each step of any other job
//!                        /lock          held while a job's folder is made or removed
//!                        /loaded        the cards and pools that slurmd runs with
//!                        /whole-gpus    locked by each slurmstepd that has whole GPUs
//!                        /watchdog      locked by the watchdog
//!                        /watchdog.pid  its pid, for users who cannot open that lock
//!                        /heartbeat     when it last did a round
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use gpu_mem_inside::index::ROOT;
use gpu_mem_ledger::layout::LEDGER_BYTES;
use gpu_mem_model::Result;
use gpu_mem_model::node::cards::CardTable;
use rustix::fs::StatVfsMountFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cap::{self, CapRecord, LockedCap};
use crate::files::{self, Lock, READABLE_BY_ALL};
use crate::grant::Grant;
use crate::heartbeat::{Heartbeat, HeartbeatFile};
use crate::index::Index;
use crate::job::{JobFolder, MEASURED_PREFIX, Swept, Welcome};
use crate::other_steps::{self, OtherStep, Presence};
use crate::version::{self, RECORD_VERSION};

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
    id: u32,
    pub job: JobFolder,
    /// Its names in the index.
    names: Vec<String>,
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

    /// The folder of a job whose whole GPUs are measured. Its grant has each card's pool as the share.
    pub fn measured_job(&self, id: u32) -> JobFolder {
        JobFolder(self.0.join(format!("{MEASURED_PREFIX}{id}")))
    }

    pub fn measured_job_ids(&self) -> Vec<u32> {
        files::numbers_in_names(&self.0, MEASURED_PREFIX)
    }

    /// For a caller that does not know which kind the job is.
    pub fn job_of_either_kind(&self, id: u32) -> JobFolder {
        let with_share = self.job(id);
        match with_share.0.exists() {
            true => with_share,
            false => self.measured_job(id),
        }
    }

    /// The folders of both kinds, each with its job's id.
    pub fn all_jobs(&self) -> Vec<(u32, JobFolder)> {
        let shares = self.job_ids().into_iter().map(|id| (id, self.job(id)));
        let measured = self.measured_job_ids().into_iter();
        shares
            .chain(measured.map(|id| (id, self.measured_job(id))))
            .collect()
    }

    fn root(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Also makes the folder, which a reboot removes.
    fn lock(&self, name: &str, lock: Lock) -> io::Result<File> {
        files::make_folder(self.root())?;
        files::make_folder(&self.0)?;
        files::lock(&self.0.join(name), lock)
    }

    fn lock_job_folders(&self) -> io::Result<File> {
        self.lock("lock", Lock::LockExclusive)
    }

    /// Records the calling slurmstepd, and its job if it is the job's first.
    pub fn join(&self, grant: &Grant, welcome: &Welcome) -> io::Result<Membership> {
        let _lock = self.lock_job_folders()?;
        let job = self.job(grant.job);
        let mut names = welcome.cgroup_names.clone();
        names.push(std::process::id().to_string());
        let add = || {
            let step_lock = job.add_own_step(grant, welcome)?;
            Index::under(self.root()).add(&names, &job)?;
            Ok::<_, io::Error>(step_lock)
        };
        // What fills /run may be ours to remove. So is what a failed try has left.
        let add_or_sweep = || add().inspect_err(|_| _ = self.sweep_locked());
        Ok(Membership {
            _step_lock: add_or_sweep().or_else(|_| add_or_sweep())?,
            node: self.clone(),
            id: grant.job,
            names,
            job,
        })
    }

    /// The same for a job whose whole GPUs are measured. It is not in the index, so no process of it
    /// is ever given a guard.
    pub fn join_measured(&self, grant: &Grant) -> io::Result<Membership> {
        let _lock = self.lock_job_folders()?;
        let job = self.measured_job(grant.job);
        let step_lock = job.add_own_step(grant, &Welcome::default());
        Ok(Membership {
            _step_lock: step_lock.inspect_err(|_| _ = job.sweep())?,
            node: self.clone(),
            id: grant.job,
            names: Vec::new(),
            job,
        })
    }

    /// Records the calling slurmstepd, whose job has no share.
    pub fn add_other_step(&self, job: u32, whole_gpus: &[&str]) -> io::Result<Presence> {
        let _lock = self.lock_job_folders()?;
        other_steps::add_own(&self.0, job, whole_gpus)
    }

    fn cap_path(&self, job: u32) -> PathBuf {
        self.0.join(format!("{}{job}", cap::PREFIX))
    }

    pub fn capped_job_ids(&self) -> Vec<u32> {
        files::numbers_in_names(&self.0, cap::PREFIX)
    }

    /// For a slurmstepd that has joined the job. The record of a job that has other steps stays as it is.
    pub fn ask_for_cap(&self, job: u32, record: &CapRecord) -> io::Result<()> {
        let _lock = self.lock_job_folders()?;
        let path = self.cap_path(job);
        match self.job(job).stepds().len() > 1 && path.exists() {
            true => Ok(()),
            false => cap::create(&path, record),
        }
    }

    /// `None` if the job is to have no cap.
    pub fn lock_cap(&self, job: u32) -> Result<Option<LockedCap>> {
        LockedCap::open(&self.cap_path(job), Lock::LockExclusive)
    }

    pub fn try_lock_cap(&self, job: u32) -> Result<Option<LockedCap>> {
        LockedCap::open(&self.cap_path(job), Lock::NonBlockingLockExclusive)
    }

    /// Call under the node's lock.
    fn remove_lifted_cap(&self, job: u32) {
        let path = self.cap_path(job);
        if path.exists() && self.job(job).stepds().is_empty() {
            cap::remove_if_lifted(&path);
        }
    }

    /// Keeps it for `sgpumem check`, as the job may soon end, and gives the line to log.
    pub fn note_cap_fault(&self, job: u32, cause: &str) -> String {
        let fault = format!("the kernel's cap has failed for job {job}: {cause}");
        if let Ok(_lock) = self.lock_job_folders() {
            let _ = files::replace(&self.cap_fault_path(), READABLE_BY_ALL, fault.as_bytes());
        }
        fault
    }

    fn cap_fault_path(&self) -> PathBuf {
        self.0.join("cap-fault")
    }

    pub fn cap_fault(&self) -> Option<String> {
        fs::read_to_string(self.cap_fault_path()).ok()
    }

    pub fn clear_cap_fault(&self) {
        let _ = fs::remove_file(self.cap_fault_path());
    }

    pub fn other_steps(&self) -> Vec<OtherStep> {
        other_steps::live(&self.0)
    }

    /// Why a new job could not be recorded, as far as any user can tell without trying.
    pub fn check_room(&self) -> io::Result<()> {
        let mut folders = self.0.ancestors();
        let Some(room) = folders.find_map(|folder| rustix::fs::statvfs(folder).ok()) else {
            return Ok(());
        };
        // A file system with no limit gives a total of 0.
        let lacks_bytes = room.f_blocks > 0 && room.f_bavail * room.f_frsize < LEDGER_BYTES as u64;
        if room.f_flag.contains(StatVfsMountFlags::RDONLY) {
            Err(Errno::ROFS.into())
        } else if lacks_bytes || room.f_files > 0 && room.f_favail == 0 {
            Err(Errno::NOSPC.into())
        } else {
            Ok(())
        }
    }

    /// Removes what killed slurmstepds have left, and cuts back ledgers that have grown.
    pub fn sweep(&self) -> io::Result<()> {
        let _lock = self.lock_job_folders()?;
        self.sweep_locked()
    }

    fn sweep_locked(&self) -> io::Result<()> {
        let found: Vec<_> = self.all_jobs().iter().map(|(_, job)| job.sweep()).collect();
        other_steps::sweep(&self.0);
        for job in self.capped_job_ids() {
            self.remove_lifted_cap(job);
        }
        if found.contains(&Swept::Hidden) {
            return Err(io::Error::other(
                "jobs' folders are mounts that do not reach this mount namespace; \
                 run in the host's, or give /run/slurm-gpu-mem slave propagation",
            ));
        }
        if found.contains(&Swept::Leftovers) {
            Index::under(self.root()).sweep();
        }
        Ok(())
    }

    pub fn note_loaded(&self, loaded: &Loaded) -> io::Result<()> {
        let _lock = self.lock_job_folders()?;
        let _ = self.sweep_locked();
        self.clear_cap_fault();
        let json = serde_json::to_vec(&LoadedRecord {
            version: RECORD_VERSION,
            table: &loaded.table,
            pools: &loaded.pools,
        })?;
        files::replace(&self.0.join("loaded"), READABLE_BY_ALL, &json)
    }

    /// Refuses a table that would put other cards under the jobs that run on the node.
    pub fn check_can_load(&self, table: &CardTable) -> Result {
        let has_share = || {
            self.job_ids()
                .iter()
                .any(|&id| !self.job(id).stepds().is_empty())
        };
        let has_whole_gpus = || {
            self.other_steps()
                .iter()
                .any(|step| !step.whole_gpus.is_empty())
        };
        match self
            .loaded()
            .map(|loaded| table.check_positions_stay(&loaded.table))
        {
            Some(Err(error)) if has_share() || has_whole_gpus() => Err(error),
            _ => Ok(()),
        }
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

    pub fn open_heartbeat(&self) -> io::Result<HeartbeatFile> {
        HeartbeatFile::open(&self.0.join("heartbeat"))
    }

    pub fn heartbeat(&self) -> Option<Heartbeat> {
        Heartbeat::read(&self.0.join("heartbeat"))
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
        self.job.remove_own_step();
        self.node.remove_lifted_cap(self.id);
        Index::under(self.node.root()).prune(&self.names);
        Ok(())
    }
}
