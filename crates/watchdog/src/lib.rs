//! `sgpumem watch`: ends jobs that stay over their share, by NVML's figures and root's records.

mod metrics;
mod owners;
mod stop;
mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use gpu_mem_model::config::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::report::verdict::{Card, Offence};
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::records::{JobFolder, NodeFolder, Share};
use gpu_mem_vendor::Driver;

use owners::{Owner, Owners};
use survey::Listed;

const INTERVAL: Duration = Duration::from_secs(1);
/// In rounds: how often to sweep, look again at strangers and for a missing driver, and write metrics.
const CHORES_EVERY: u64 = 5;

/// A job that has processes on a GPU.
pub struct Watched {
    share: Share,
    used: u64,
    /// Since when it has held more on some card than its share there.
    over_since: Option<Instant>,
    /// While it is over: what the last round saw beyond the guard's count.
    uncounted: u64,
    is_stopped: bool,
}

struct Watchdog {
    folder: NodeFolder,
    conf: GpuMemConf,
    /// Remembered only while NVML lists the process, and worked out afresh before any signal.
    owners: HashMap<u32, Owner>,
    jobs: BTreeMap<u32, Watched>,
    /// What the last round complained of, so that each complaint is logged once.
    complaints: HashSet<String>,
    stopped: u64,
}

impl Watched {
    /// Takes in one round's list, and passes on to the guard what only the watchdog can see.
    fn update(&mut self, folder: &JobFolder, listed: &[Listed]) {
        let holdings = survey::holdings(&self.share, listed);
        let used = holdings.values().map(|(_, used)| used).sum();
        let is_over = holdings.values().any(|(share, used)| used > share);
        let has_news = used != self.used || is_over || self.over_since.is_some();
        self.used = used;
        self.over_since = is_over.then(|| self.over_since.unwrap_or_else(Instant::now));
        let Some(ledger) = has_news
            .then(|| LedgerFile::open(&folder.ledger()).ok())
            .flatten()
        else {
            return;
        };
        let uncounted = if used > self.share.mib << 20 {
            used.saturating_sub(ledger.guarded())
        } else {
            0
        };
        // A free between NVML's list and the ledger's sum inflates one round's figure, but not two.
        let lasting = uncounted.min(std::mem::replace(&mut self.uncounted, uncounted));
        let _ = ledger.note_watched(used, lasting);
    }
}

impl Watchdog {
    fn complain(&mut self, complaints: HashSet<String>) {
        complaints
            .difference(&self.complaints)
            .for_each(|complaint| eprintln!("{complaint}"));
        self.complaints = complaints;
    }

    /// Also logs NVML's errors, and processes that should not be there.
    fn list(&mut self, driver: &Driver) -> Vec<Listed> {
        let (uses, errors) = driver.processes();
        let mut complaints: HashSet<_> = errors.iter().map(ToString::to_string).collect();
        let (known, mut fresh) = (std::mem::take(&mut self.owners), None);
        let mut listed = Vec::new();
        for process in uses {
            let find = || {
                fresh
                    .get_or_insert_with(|| Owners::read(&self.folder))
                    .of(process.pid)
            };
            let owner = known.get(&process.pid).copied().unwrap_or_else(find);
            self.owners.insert(process.pid, owner);
            let is_on_it = |job: &Watched| job.share.card.as_ref() == Some(&process.uuid);
            let stranger = match owner {
                Owner::Outside => Some("is outside Slurm"),
                Owner::OtherJob if self.jobs.values().any(is_on_it) => {
                    Some("is in a job with no share")
                }
                _ => None,
            };
            complaints.extend(stranger.map(|stranger| {
                format!(
                    "process {} {stranger} and uses {}; it is left alone",
                    process.pid, process.uuid
                )
            }));
            listed.push((process, owner));
        }
        self.complain(complaints);
        listed
    }

    fn update_jobs(&mut self, listed: &[Listed]) {
        for (_, owner) in listed {
            let new = match *owner {
                Owner::Share(id) if !self.jobs.contains_key(&id) => self.folder.job(id),
                _ => continue,
            };
            if let Some(share) = new.share() {
                let is_stopped = new.why_stopped().is_some();
                let job = Watched {
                    share,
                    used: 0,
                    over_since: None,
                    uncounted: 0,
                    is_stopped,
                };
                self.jobs.insert(job.share.job, job);
            }
        }
        for (&id, job) in &mut self.jobs {
            job.update(&self.folder.job(id), listed);
        }
        // A job that comes back, as after a requeue, is read again.
        self.jobs
            .retain(|&id, _| survey::of_job(listed, id).next().is_some());
    }

    fn offences(&self, cards: &[Card]) -> Vec<Offence> {
        let tolerance = self.conf.tolerance_mib << 20;
        cards
            .iter()
            .flat_map(|card| card.offences(tolerance))
            .collect()
    }

    fn round(&mut self, driver: &Driver) -> Vec<Listed> {
        let listed = self.list(driver);
        self.update_jobs(&listed);
        let over_for = |least: Duration| -> BTreeSet<u32> {
            let is_over =
                |job: &Watched| job.over_since.is_some_and(|since| since.elapsed() >= least);
            self.jobs
                .iter()
                .filter(|(_, job)| is_over(job))
                .map(|(&id, _)| id)
                .collect()
        };
        let past_grace = over_for(self.conf.grace);
        if past_grace.is_empty() {
            return listed;
        }
        let cards = survey::cards(&self.folder, driver, &listed, &past_grace);
        let offences = self.offences(&cards);
        // From the second round the guard has our figure, so what the warning says is true.
        let mut to_warn = over_for(INTERVAL);
        to_warn.retain(|&job| offences.iter().all(|offence| offence.tenant.job != job));
        for tenant in cards.iter().flat_map(|card| &card.tenants) {
            if tenant.is_trusted() && tenant.used > tenant.share && to_warn.contains(&tenant.job) {
                stop::warn(&self.folder, tenant);
            }
        }
        if !offences.is_empty() || past_grace.iter().any(|id| self.jobs[id].is_stopped) {
            self.confirm_and_stop(driver, &past_grace);
        }
        listed
    }

    /// Looks again, remembering nothing, and ends the jobs that still offend.
    fn confirm_and_stop(&mut self, driver: &Driver, past_grace: &BTreeSet<u32>) {
        let (owners, (uses, _)) = (Owners::read(&self.folder), driver.processes());
        let (mut listed, mut handles) = (Vec::new(), BTreeMap::<u32, Vec<File>>::new());
        for process in uses {
            // An open /proc folder stays with its process, so a signal through it cannot reach a recycled pid.
            let Ok(handle) = File::open(format!("/proc/{}", process.pid)) else {
                continue;
            };
            let owner = owners.of(process.pid);
            if let Owner::Share(job) = owner {
                handles.entry(job).or_default().push(handle);
            }
            listed.push((process, owner));
        }
        for &id in past_grace {
            if self.folder.job(id).why_stopped().is_some() {
                stop::kill(&handles.remove(&id).unwrap_or_default());
            }
        }
        let cards = survey::cards(&self.folder, driver, &listed, past_grace);
        for offence in self.offences(&cards) {
            // A job can offend on two cards.
            if let Some(processes) = handles.remove(&offence.tenant.job) {
                stop::end(&self.folder, &offence, processes);
                self.stopped += 1;
            }
        }
        // If the fresh look disagreed, what we remember is stale.
        self.owners.clear();
        for (&id, job) in &mut self.jobs {
            let folder = self.folder.job(id);
            job.is_stopped = folder.why_stopped().is_some();
            job.share = folder.share().unwrap_or_else(|| job.share.clone());
        }
    }

    /// An open NVML session blocks a reset of a card and a change of MIG mode.
    fn needs_driver(&self) -> bool {
        !self.folder.job_ids().is_empty()
            || self.conf.metrics_file.is_some() && self.folder.has_whole_gpu_step()
    }

    fn open_driver(&mut self) -> Option<Driver> {
        let complaint = match Driver::open() {
            Ok(Some(driver)) => return Some(driver),
            Ok(None) => "there is no NVIDIA driver, so nothing to watch yet".to_owned(),
            Err(refusal) => refusal.to_string(),
        };
        self.complain([complaint].into());
        None
    }

    /// `listed` is `None` if NVML was not asked.
    fn do_chores(&mut self, listed: Option<&[Listed]>) {
        // A process can be moved into a job's cgroup after it has begun to use a GPU.
        self.owners
            .retain(|_, owner| matches!(owner, Owner::Share(_)));
        let write =
            |file: &String| metrics::write(file, &self.folder, &self.jobs, listed, self.stopped);
        let written = self.conf.metrics_file.as_ref().map_or(Ok(()), write);
        if let Err(error) = self.folder.sweep().and(written) {
            eprintln!("cannot keep the node's records or metrics: {error}");
        }
    }

    fn watch(&mut self) {
        let mut driver = None;
        for round in 1.. {
            let has_chores = round % CHORES_EVERY == 1;
            // A session that fails may not outlive its cause, such as a reloaded driver.
            let is_suspect = has_chores && self.owners.is_empty() && !self.complaints.is_empty();
            let needs_driver = self.needs_driver();
            if is_suspect || !needs_driver {
                driver = None;
            }
            if !needs_driver {
                self.jobs.clear();
                self.owners.clear();
                self.complaints.clear();
            } else if driver.is_none() && (has_chores || self.complaints.is_empty()) {
                driver = self.open_driver();
            }
            let listed = driver.as_ref().map(|driver| self.round(driver));
            if has_chores {
                self.do_chores(listed.as_deref());
            }
            thread::sleep(INTERVAL);
        }
    }
}

/// Watches this node until the process is ended. Needs root.
pub fn watch(node: &str, conf: GpuMemConf) -> Result<(), Box<dyn std::error::Error>> {
    let folder = NodeFolder::new(node);
    let _claim = folder
        .claim_watch()
        .map_err(|error| format!("cannot watch {node}; is a watchdog running already? {error}"))?;
    eprintln!(
        "watching {node}: an unguarded job is ended after {} s more than {} MiB over its share",
        conf.grace.as_secs(),
        conf.tolerance_mib
    );
    let mut watchdog = Watchdog {
        folder,
        conf,
        owners: HashMap::new(),
        jobs: BTreeMap::new(),
        complaints: HashSet::new(),
        stopped: 0,
    };
    watchdog.watch();
    Ok(())
}
