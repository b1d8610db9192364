//! The loop: each round reads NVML, /run and /proc, has `decision` judge them, and acts.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_state::grant::Grant;
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::records::NodeFolder;
use gpu_mem_vendor::Driver;

use crate::complaints::Complaints;
use crate::decision::{self, Claimant, Decision, INTERVAL, LastingExcess};
use crate::holdings::{Listed, processes_of};
use crate::metrics::{self, NodeState};
use crate::owners::{Owner, Owners};
use crate::proc::{self, Host, ProcessHandle};
use crate::stop;
use crate::watched::WatchedJob;

/// In rounds: how often to sweep, look again at strangers and for a missing driver, and write metrics.
const CHORES_EVERY: u64 = 5;

/// The jobs that have been over a share for the grace period, and for how long.
type PastGrace = BTreeMap<u32, Duration>;

pub struct Watchdog {
    folder: NodeFolder,
    conf: GpuMemConf,
    /// By pid. Remembered only while NVML lists the process, and worked out afresh before any signal.
    owners: HashMap<u32, Owner>,
    jobs: BTreeMap<u32, WatchedJob>,
    complaints: Complaints,
    jobs_stopped: u64,
}

fn read_owners(folder: &NodeFolder) -> Owners<Host> {
    let mut jobs_by_stepd = HashMap::new();
    for job in folder.job_ids() {
        jobs_by_stepd.extend(folder.job(job).stepds().into_iter().map(|pid| (pid, job)));
    }
    Owners::new(Host, jobs_by_stepd)
}

/// A job whose grant is too new to read in full is still held to its total.
fn read_grant(job: &JobFolder) -> Option<Grant> {
    job.grant().unwrap_or_else(|_| job.grant_in_total())
}

/// Whether the job uses CUDA, and only under the guard, which maps all of the job's ledgers at once.
/// A job can fake this, and gains only memory that no other job has a claim to.
fn is_guarded(folder: &JobFolder, job: u32, listed: &[Listed]) -> bool {
    let Ok(ledger) = fs::metadata(folder.ledger_path(0)) else {
        return false;
    };
    let mut computing = processes_of(job, listed)
        .filter(|process| process.computes)
        .peekable();
    computing.peek().is_some()
        && computing.all(|process| proc::has_ledger_mapped(process.pid, ledger.ino()))
}

impl Watchdog {
    pub fn new(folder: NodeFolder, conf: GpuMemConf) -> Self {
        Self {
            folder,
            conf,
            owners: HashMap::new(),
            jobs: BTreeMap::new(),
            complaints: Complaints::default(),
            jobs_stopped: 0,
        }
    }

    pub fn run(&mut self) -> ! {
        let mut driver = None;
        loop {
            for round in 0..CHORES_EVERY {
                let has_chores = round == 0;
                driver = self.driver_for_round(driver, has_chores);
                let listed = driver.as_ref().map(|driver| self.round(driver));
                if has_chores {
                    self.do_chores(listed.as_deref());
                }
                thread::sleep(INTERVAL);
            }
        }
    }

    /// Keeps NVML open only while there is something to watch, as an open session blocks a reset of
    /// a card and a change of MIG mode.
    fn driver_for_round(&mut self, mut open: Option<Driver>, has_chores: bool) -> Option<Driver> {
        let is_needed = !self.folder.job_ids().is_empty()
            || self.conf.metrics_file.is_some() && self.folder.has_whole_gpu_step();
        if !is_needed {
            self.jobs.clear();
            self.owners.clear();
            self.complaints = Complaints::default();
            return None;
        }
        // A session that only fails may go on failing after its cause, such as a reloaded driver.
        let only_fails = self.owners.is_empty() && self.complaints.any();
        if has_chores && only_fails {
            open = None;
        }
        if open.is_some() || self.complaints.any() && !has_chores {
            return open;
        }
        match Driver::open() {
            Ok(Some(driver)) => return Some(driver),
            Ok(None) => self
                .complaints
                .add("there is no NVIDIA driver, so nothing to watch yet"),
            Err(error) => self.complaints.add(error),
        }
        self.complaints.end_round();
        None
    }

    fn round(&mut self, driver: &Driver) -> Vec<Listed> {
        let listed = self.list_processes(driver);
        self.add_new_jobs(&listed);
        self.complaints.end_round();
        let now = Instant::now();
        self.update_jobs(&listed, now);
        let over_for = |(&id, job): (&u32, &WatchedJob)| {
            let time = job.over_for(now).filter(|&time| time >= self.conf.grace)?;
            Some((id, time))
        };
        let past_grace: PastGrace = self.jobs.iter().filter_map(over_for).collect();
        if past_grace.is_empty() {
            return listed;
        }
        let decision = self.decide(driver, &listed, &past_grace);
        for (&job, warning) in &decision.to_warn {
            stop::warn(&self.folder, job, warning);
        }
        let has_survivors = past_grace.keys().any(|id| self.jobs[id].is_stopped);
        if !decision.to_end.is_empty() || has_survivors {
            self.confirm_and_stop(driver, &past_grace);
        }
        listed
    }

    /// Also complains of NVML's errors, and of processes that should not be there.
    fn list_processes(&mut self, driver: &Driver) -> Vec<Listed> {
        let (processes, errors) = driver.processes();
        for error in errors {
            self.complaints.add(error);
        }
        let remembered = std::mem::take(&mut self.owners);
        let mut fresh_owners = None;
        let mut listed = Vec::new();
        for process in processes {
            let owner = remembered.get(&process.pid).copied().unwrap_or_else(|| {
                let owners = fresh_owners.get_or_insert_with(|| read_owners(&self.folder));
                owners.of(process.pid)
            });
            self.owners.insert(process.pid, owner);
            listed.push(Listed { process, owner });
        }
        let is_shared = |uuid: &str| {
            let mut shares = self.jobs.values().flat_map(|job| &job.grant.cards);
            shares.any(|share| share.uuid.as_deref() == Some(uuid))
        };
        for stranger in listed
            .iter()
            .filter_map(|one| decision::stranger(one, is_shared))
        {
            self.complaints.add(stranger);
        }
        listed
    }

    fn add_new_jobs(&mut self, listed: &[Listed]) {
        for one in listed {
            let id = match one.owner {
                Owner::Share(id) if !self.jobs.contains_key(&id) => id,
                _ => continue,
            };
            let folder = self.folder.job(id);
            if let Err(error) = folder.grant() {
                self.complaints.add(error);
            }
            if let Some(grant) = read_grant(&folder) {
                let is_stopped = folder.why_stopped().is_some();
                self.jobs.insert(id, WatchedJob::new(grant, is_stopped));
            }
        }
    }

    /// Passes on to each job's guards what only the watchdog can see. A ledger that cannot be used
    /// is passed over, as no verdict depends on it and the job's user can write anything there.
    fn update_jobs(&mut self, listed: &[Listed], now: Instant) {
        for (&id, job) in &mut self.jobs {
            let folder = self.folder.job(id);
            let ledger = |card| LedgerFile::open(&folder.ledger_path(card)).ok().flatten();
            let guarded = |card| ledger(card).map_or(0, |ledger| ledger.guarded());
            for note in job.update(listed, now, guarded) {
                if let Some(ledger) = ledger(note.card) {
                    let _ = ledger.note_watched(note.used, note.uncounted);
                }
            }
        }
        // A job that comes back, as after a requeue, has its grant read again.
        self.jobs
            .retain(|&id, _| processes_of(id, listed).next().is_some());
    }

    fn claimant(&self, id: u32, listed: &[Listed], past_grace: &PastGrace) -> Option<Claimant> {
        let folder = self.folder.job(id);
        if folder.stepds().is_empty() || folder.why_stopped().is_some() {
            return None;
        }
        Some(Claimant {
            grant: read_grant(&folder)?,
            excess: past_grace.get(&id).map(|&over_for| LastingExcess {
                over_for,
                is_guarded: is_guarded(&folder, id, listed),
            }),
        })
    }

    fn decide(&self, driver: &Driver, listed: &[Listed], past_grace: &PastGrace) -> Decision {
        let ids = self.folder.job_ids().into_iter();
        let claimants: Vec<_> = ids
            .filter_map(|id| self.claimant(id, listed, past_grace))
            .collect();
        let usable_bytes = |uuid: &str| driver.usable_bytes(uuid);
        let tolerance = self.conf.tolerance_mib << 20;
        decision::decide(&claimants, listed, usable_bytes, tolerance)
    }

    /// Looks again, trusting nothing that is remembered, and ends the jobs that still offend.
    fn confirm_and_stop(&mut self, driver: &Driver, past_grace: &PastGrace) {
        let (owners, (processes, _)) = (read_owners(&self.folder), driver.processes());
        let mut handles = BTreeMap::<u32, Vec<ProcessHandle>>::new();
        let mut listed = Vec::new();
        for process in processes {
            // The handle comes first, so that the owner is that of the process which it would kill.
            let Some(handle) = ProcessHandle::open(process.pid) else {
                continue;
            };
            let owner = owners.of(process.pid);
            if let Owner::Share(job) = owner {
                handles.entry(job).or_default().push(handle);
            }
            listed.push(Listed { process, owner });
        }
        for id in past_grace.keys() {
            if self.folder.job(*id).why_stopped().is_some() {
                handles
                    .remove(id)
                    .iter()
                    .flatten()
                    .for_each(ProcessHandle::kill);
            }
        }
        for (job, reason) in self.decide(driver, &listed, past_grace).to_end {
            let processes = handles.remove(&job).unwrap_or_default();
            stop::end(&self.folder, job, &reason, processes);
            self.jobs_stopped += 1;
        }
        // If the fresh look disagreed, what is remembered is stale.
        self.owners.clear();
        for (&id, job) in &mut self.jobs {
            let folder = self.folder.job(id);
            job.is_stopped = folder.why_stopped().is_some();
            if let Some(grant) = read_grant(&folder) {
                job.grant = grant;
            }
        }
    }

    /// `listed` is `None` if NVML was not asked.
    fn do_chores(&mut self, listed: Option<&[Listed]>) {
        // A process can be moved into a job's cgroup after it has begun to use a GPU.
        self.owners
            .retain(|_, owner| matches!(owner, Owner::Share(_)));
        if let Some(file) = &self.conf.metrics_file {
            self.write_metrics(file, listed);
        }
        if let Err(error) = self.folder.sweep() {
            eprintln!("cannot remove the folders of ended jobs: {error}");
        }
    }

    fn write_metrics(&self, file: &str, listed: Option<&[Listed]>) {
        let loaded = self.folder.read_loaded().unwrap_or_else(|error| {
            eprintln!("the metrics have no cards: {error}");
            None
        });
        let ids = self.folder.job_ids().into_iter();
        let grants: Vec<_> = ids
            .filter_map(|id| read_grant(&self.folder.job(id)))
            .collect();
        let state = NodeState {
            loaded: &loaded.unwrap_or_default(),
            grants: &grants,
            listed,
            jobs_stopped: self.jobs_stopped,
        };
        if let Err(error) = metrics::publish(file, &state.to_text()) {
            eprintln!("cannot write the metrics to {file}: {error}");
        }
    }
}
