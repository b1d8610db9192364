//! `sgpumem watch`: ends jobs that stay over their share, by NVML's figures and root's records.

mod metrics;
mod owners;
mod stop;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant};

use gpu_mem_model::site::Site;
use gpu_mem_model::usage::mib;
use gpu_mem_node::ledger::{LedgerFile, Use};
use gpu_mem_node::records::{NodeFolder, Share};
use gpu_mem_node::settings;
use gpu_mem_nvml::{Driver, ProcessUse};

use crate::Outcome;
use crate::config_files::{ConfigFile, slurm_conf_path};
use owners::{Owner, Owners};

const INTERVAL: Duration = Duration::from_secs(1);
/// In rounds: how often to sweep, look again at strangers and for a missing driver, and write metrics.
const CHORES_EVERY: u64 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// The node's name in Slurm [default: SLURMD_NODENAME, or as slurmd would find it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

/// A job that has had processes on a GPU.
pub struct Watched {
    share: Share,
    used: Use,
    over_since: Option<Instant>,
    stopped: bool,
}

struct Watchdog {
    folder: NodeFolder,
    site: Site,
    /// Remembered only while NVML lists the process, and worked out afresh before any signal.
    owners: HashMap<u32, Owner>,
    jobs: BTreeMap<u32, Watched>,
    /// What the last round complained of, so that each complaint is logged once.
    complaints: HashSet<String>,
    stopped: u64,
}

/// What a job has done wrong, if anything.
fn offence(share: &Share, uses: &[&ProcessUse], tolerance_mib: u64) -> Option<String> {
    let used = mib(uses.iter().map(|process| process.bytes).sum());
    let elsewhere = uses.iter().filter(|process| {
        share
            .card
            .as_ref()
            .is_some_and(|card| *card != process.uuid)
    });
    let elsewhere = mib(elsewhere.map(|process| process.bytes).sum());
    if used > share.mib + tolerance_mib {
        let fix = "Request a larger share with --gres=gpu_mem:SIZE";
        Some(format!(
            "it uses {used} MiB of GPU memory, and its share is {} MiB. {fix}",
            share.mib
        ))
    } else if elsewhere > tolerance_mib {
        Some(format!(
            "it uses {elsewhere} MiB on a GPU that is not its own. Leave CUDA_VISIBLE_DEVICES as Slurm sets it"
        ))
    } else {
        None
    }
}

impl Watchdog {
    fn complain(&mut self, complaints: HashSet<String>) {
        complaints
            .difference(&self.complaints)
            .for_each(|complaint| eprintln!("{complaint}"));
        self.complaints = complaints;
    }

    fn round(&mut self, driver: &Driver) -> Vec<ProcessUse> {
        let (uses, errors) = driver.processes();
        let mut complaints: HashSet<_> = errors.iter().map(ToString::to_string).collect();
        let (known, mut fresh) = (std::mem::take(&mut self.owners), None);
        let mut by_job: BTreeMap<u32, Vec<&ProcessUse>> =
            self.jobs.keys().map(|&job| (job, Vec::new())).collect();
        for process in &uses {
            let find = || {
                fresh
                    .get_or_insert_with(|| Owners::read(&self.folder))
                    .of(process.pid)
            };
            let owner = known.get(&process.pid).copied().unwrap_or_else(find);
            self.owners.insert(process.pid, owner);
            let holds_shares = || {
                self.jobs
                    .values()
                    .any(|job| job.share.card.as_ref() == Some(&process.uuid) && job.used.now > 0)
            };
            let stranger = match owner {
                Owner::Share(job) => {
                    by_job.entry(job).or_default().push(process);
                    continue;
                }
                Owner::Outside => "is outside Slurm",
                Owner::OtherJob if holds_shares() => "is in a job with no share",
                Owner::OtherJob | Owner::Gone => continue,
            };
            complaints.insert(format!(
                "process {} {stranger} and uses {}; it is left alone",
                process.pid, process.uuid
            ));
        }
        self.complain(complaints);
        for (id, uses) in by_job {
            self.judge(id, &uses, driver);
        }
        uses
    }

    fn judge(&mut self, id: u32, uses: &[&ProcessUse], driver: &Driver) {
        let folder = self.folder.job(id);
        let new = || {
            Some(Watched {
                share: folder.share()?,
                used: Use::default(),
                over_since: None,
                stopped: false,
            })
        };
        let Some(mut job) = self.jobs.remove(&id).or_else(new) else {
            return;
        };
        let now = uses.iter().map(|process| process.bytes).sum();
        if now != job.used.now {
            job.used = Use {
                now,
                peak: job.used.peak.max(now),
            };
            let _ =
                LedgerFile::open(&folder.ledger()).and_then(|ledger| ledger.note_watched(job.used));
        }
        let over = offence(&job.share, uses, self.site.tolerance_mib).is_some();
        job.over_since = over.then(|| job.over_since.unwrap_or_else(Instant::now));
        if job
            .over_since
            .is_some_and(|since| since.elapsed() >= self.site.grace)
        {
            let ended = stop::confirm_and_stop(
                &self.folder,
                id,
                driver,
                self.site.tolerance_mib,
                job.stopped,
            );
            self.stopped += u64::from(ended && !job.stopped);
            job.stopped |= ended;
            // If the fresh look disagreed, what we remember is stale.
            self.owners.clear();
            job.share = folder.share().unwrap_or(job.share);
        }
        // A job that comes back, as after a requeue, is read again.
        if !uses.is_empty() {
            self.jobs.insert(id, job);
        }
    }
}

pub fn main(options: Options) -> Outcome {
    // SAFETY: geteuid has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        Err("the watchdog must run as root; start it with `systemctl start sgpumem-watch`")?;
    }
    let path = slurm_conf_path();
    let node = options
        .node
        .unwrap_or_else(|| ConfigFile::read(&path).own_node());
    let folder = NodeFolder::new(&node);
    let _claim = folder
        .claim_watch()
        .map_err(|error| format!("cannot watch {node}; is a watchdog running already? {error}"))?;
    let site = settings::read(&path)?;
    eprintln!(
        "watching {node}: a job is ended after {} s more than {} MiB over its share",
        site.grace.as_secs(),
        site.tolerance_mib
    );
    let mut watchdog = Watchdog {
        folder,
        site,
        owners: HashMap::new(),
        jobs: BTreeMap::new(),
        complaints: HashSet::new(),
        stopped: 0,
    };
    let mut driver = None;
    for round in 0.. {
        let chores = round % CHORES_EVERY == 0;
        if driver.is_none() && chores {
            match Driver::open() {
                Ok(Some(opened)) => driver = Some(opened),
                Ok(None) => watchdog.complain(
                    ["there is no NVIDIA driver, so nothing to watch yet".to_owned()].into(),
                ),
                Err(refusal) => watchdog.complain([refusal.0].into()),
            }
        }
        let uses = driver
            .as_ref()
            .map(|driver| watchdog.round(driver))
            .unwrap_or_default();
        if chores {
            // A process can be moved into a job's cgroup after it has begun to use a GPU.
            watchdog
                .owners
                .retain(|_, owner| matches!(owner, Owner::Share(_)));
            let written = watchdog.site.metrics_file.as_ref().map(|file| {
                metrics::write(
                    file,
                    &watchdog.folder,
                    &watchdog.jobs,
                    &uses,
                    watchdog.stopped,
                )
            });
            if let Err(error) = watchdog.folder.sweep().and(written.unwrap_or(Ok(()))) {
                eprintln!("cannot keep the node's records or metrics: {error}");
            }
        }
        // A session that fails may not outlive its cause, such as a reloaded driver.
        if uses.is_empty() && !watchdog.complaints.is_empty() && (round + 1) % CHORES_EVERY == 0 {
            driver = None;
        }
        thread::sleep(INTERVAL);
    }
    Ok(())
}
