//! The loop: each round reads the driver, /run and /proc, has `decision` judge them, and acts.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gpu_mem_limits::kernel_cap::inspect::Inspection;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::report::usage::Ending;
use gpu_mem_state::grant::Grant;
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::records::NodeFolder;

use crate::caps::{CapJudge, News};
use crate::complaints::Complaints;
use crate::decision::{self, Claimant, Decision, INTERVAL, LastingExcess, Suspect};
use crate::health::Health;
use crate::holdings::{Listed, part_of};
use crate::metrics::{self, Counters, NodeState};
use crate::names::Names;
use crate::owners::Owner;
use crate::proc::{self, ProcessHandle};
use crate::roster::{Roster, live_grants, read_grant};
use crate::sampler::{Question, Sample, Sampler};
use crate::stop;
use crate::watched::{Observation, WatchedJob};
use crate::whole_gpus::{self, MeasuredJob};

/// In rounds: how often to sweep, look again at strangers and at caps, and write metrics.
const CHORES_EVERY: u64 = 5;
/// A killed process counts as gone for this long, while the driver frees its memory.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// By UUID: what the driver can give out of each card that answered.
type CardSizes = BTreeMap<String, Option<u64>>;

pub struct Watchdog {
    folder: NodeFolder,
    conf: GpuMemConf,
    sampler: Sampler,
    health: Health,
    roster: Roster,
    jobs: BTreeMap<u32, WatchedJob>,
    /// When each was killed, by pid.
    dying: HashMap<u32, Instant>,
    complaints: Complaints,
    counters: Counters,
    cap_judge: CapJudge,
    /// As of the last round.
    measured: Vec<MeasuredJob>,
    names: Names,
}

/// Whether the process has the job's ledger mapped. The guard maps all of a job's ledgers at once.
/// A job can fake this, and gains only memory that no other job has a claim to.
fn has_guard(job: &JobFolder, pid: u32) -> bool {
    fs::metadata(job.ledger_path(0)).is_ok_and(|ledger| proc::has_ledger_mapped(pid, ledger.ino()))
}

/// Whether the job computes, and only under the guard.
fn is_guarded(job: &JobFolder, own: &[Listed]) -> bool {
    let mut computing = own.iter().filter(|one| one.process.computes).peekable();
    computing.peek().is_some() && computing.all(|one| has_guard(job, one.process.pid))
}

impl Watchdog {
    pub fn new(node: &str, conf: GpuMemConf, health: Health, names: Names) -> Self {
        Self {
            sampler: Sampler::new(node, conf.driver_timeout),
            folder: NodeFolder::new(node),
            conf,
            health,
            roster: Roster::default(),
            jobs: BTreeMap::new(),
            dying: HashMap::new(),
            complaints: Complaints::default(),
            counters: Counters::default(),
            cap_judge: CapJudge::default(),
            measured: Vec::new(),
            names,
        }
    }

    pub fn run(&mut self) -> ! {
        loop {
            for round in 0..CHORES_EVERY {
                let had_trouble = self.health.last().trouble.is_some();
                let listed = self.round(match round {
                    0 => Question::ProcessesAndCaps,
                    _ => Question::Processes,
                });
                let has_trouble = self.health.last().trouble.is_some();
                if round == 0 || has_trouble != had_trouble {
                    self.do_chores(listed.as_deref());
                }
                thread::sleep(INTERVAL);
            }
        }
    }

    /// `None` if the driver gave no answer.
    fn sample(&mut self, question: Question) -> Option<Sample> {
        let answer = self.sampler.ask(question);
        let errors = match &answer {
            Ok(sample) => {
                self.health.beat(sample.errors.first().cloned());
                sample.errors.clone()
            }
            Err(trouble) => {
                self.health.miss(trouble.clone());
                vec![trouble.clone()]
            }
        };
        self.counters.driver_failures += u64::from(!errors.is_empty());
        self.complaints.extend(errors);
        answer.ok()
    }

    /// Gives what the driver has listed, or `None` if it was not asked or no card answered.
    fn round(&mut self, question: Question) -> Option<Vec<Listed>> {
        let is_needed = !self.folder.all_jobs().is_empty()
            || !self.folder.capped_job_ids().is_empty()
            || self.conf.metrics_file.is_some() && self.folder.has_whole_gpu_step();
        let Sample {
            processes,
            cards,
            caps,
            ..
        } = if is_needed {
            self.sample(question).unwrap_or_default()
        } else {
            self.sampler.close();
            self.health.beat(None);
            Sample::default()
        };
        let listed = self
            .roster
            .attribute(&self.folder, processes, &mut self.complaints);
        self.dying
            .retain(|_, killed| killed.elapsed() < TIME_TO_DIE);
        let listed = self.without_the_dying(listed);
        self.add_new_jobs(&listed);
        self.update_jobs(&listed, &|uuid| !is_needed || cards.contains_key(uuid));
        let has_answered = |uuid: &str| cards.contains_key(uuid);
        self.measured = whole_gpus::measure(&self.folder, &listed, &self.roster, &has_answered);
        if question == Question::ProcessesAndCaps {
            self.judge_caps(&caps, &listed);
        }
        if self.must_act(&listed, &cards) {
            self.confirm_and_act();
        }
        self.complaints.end_round();
        (!cards.is_empty()).then_some(listed)
    }

    fn judge_caps(&mut self, caps: &[Inspection], listed: &[Listed]) {
        for (job, news) in self.cap_judge.judge(caps, listed) {
            match news {
                News::Fault(cause) => {
                    self.counters.cap_faults += 1;
                    eprintln!("{}", self.folder.note_cap_fault(job, &cause));
                }
                News::Confirmed => {
                    self.counters.caps_confirmed += 1;
                    if !self.cap_judge.sees_a_fault() {
                        self.folder.clear_cap_fault();
                    }
                }
            }
        }
    }

    fn without_the_dying(&self, mut listed: Vec<Listed>) -> Vec<Listed> {
        listed.retain(|one| !self.dying.contains_key(&one.process.pid));
        listed
    }

    /// Also reads again the grant of a job that comes back, as after a requeue.
    fn add_new_jobs(&mut self, listed: &[Listed]) {
        for own in listed.chunk_by(|one, next| one.owner == next.owner) {
            let owner = own[0].owner;
            let Some(id) = owner
                .job()
                .filter(|id| self.jobs.get(id).is_none_or(|job| job.is_away))
            else {
                continue;
            };
            let folder = self.folder.job(id);
            let grant = match owner {
                Owner::NoShare(job) => Some(Grant {
                    job,
                    ..Grant::default()
                }),
                _ => folder.grant().unwrap_or_else(|error| {
                    self.complaints.add(error);
                    folder.grant_in_total()
                }),
            };
            if let Some(grant) = grant {
                let job = self.jobs.entry(id).or_default();
                (job.grant, job.is_away) = (grant, false);
                job.is_cancelled = folder.is_cancelled();
            }
        }
    }

    /// Passes on to each job's guards what only the watchdog can see. A ledger that cannot be used
    /// is passed over, as no verdict depends on it and the job's user can write anything there.
    fn update_jobs(&mut self, listed: &[Listed], has_answered: &dyn Fn(&str) -> bool) {
        let now = Instant::now();
        for (&id, job) in &mut self.jobs {
            let (folder, own) = (self.folder.job(id), part_of(id, listed));
            let ledger = |card| LedgerFile::open(&folder.ledger_path(card)).ok().flatten();
            let seen = Observation {
                now,
                listed: own,
                has_answered,
                is_guarded: &|| is_guarded(&folder, own),
                counted: &|card| ledger(card).map_or(0, |ledger| ledger.guarded()),
            };
            for note in job.update(&seen, self.conf.grace) {
                if let Some(ledger) = ledger(note.card) {
                    let _ = ledger.note_watched(note.used, note.uncounted);
                }
            }
            job.is_away = own.is_empty();
        }
        self.jobs.retain(|_, job| !job.is_away || !job.is_clean());
    }

    fn past_grace(&self) -> impl Iterator<Item = (u32, &WatchedJob, Duration)> {
        let present = self.jobs.iter().filter(|(_, job)| !job.is_away);
        present.filter_map(|(&id, job)| Some((id, job, job.past_grace(self.conf.grace)?)))
    }

    fn lasting_excess(
        &self,
        job: &WatchedJob,
        over_for: Duration,
        listed: &[Listed],
    ) -> LastingExcess {
        let (folder, own) = (
            self.folder.job(job.grant.job),
            part_of(job.grant.job, listed),
        );
        let suspect = |pid| Suspect {
            pid,
            is_guarded: has_guard(&folder, pid),
        };
        let pids = if job.has_strikes_left() {
            job.by_growth(own)
        } else {
            Vec::new()
        };
        LastingExcess {
            over_for,
            is_guarded: is_guarded(&folder, own),
            suspects: pids.into_iter().map(suspect).collect(),
        }
    }

    /// It goes by the grants as they are now, and not as they are remembered.
    fn decide(&self, listed: &[Listed], cards: &CardSizes) -> Decision {
        let within = |grant: Grant| {
            (
                grant.job,
                Claimant {
                    grant,
                    excess: None,
                },
            )
        };
        let mut claimants: BTreeMap<_, _> =
            live_grants(&self.folder).into_iter().map(within).collect();
        for (id, job, over_for) in self.past_grace().filter(|(_, job, _)| !job.is_cancelled) {
            if job.grant.cards.is_empty() {
                claimants.extend([within(job.grant.clone())]);
            }
            if let Some(claimant) = claimants.get_mut(&id) {
                claimant.excess = Some(self.lasting_excess(job, over_for, listed));
            }
        }
        let claimants: Vec<_> = claimants.into_values().collect();
        let usable_bytes = |uuid: &str| *cards.get(uuid)?;
        decision::decide(
            &claimants,
            listed,
            usable_bytes,
            self.conf.tolerance_mib << 20,
        )
    }

    /// Gives the warnings itself, as they do no harm.
    fn must_act(&self, listed: &[Listed], cards: &CardSizes) -> bool {
        if self.past_grace().next().is_none() {
            return false;
        }
        let decision = self.decide(listed, cards);
        for (&job, warning) in &decision.to_warn {
            stop::warn(&self.folder, job, warning);
        }
        let has_survivors = self.past_grace().any(|(_, job, _)| job.is_cancelled);
        has_survivors || !decision.to_trim.is_empty() || !decision.to_cancel.is_empty()
    }

    /// Looks again, trusting nothing that is remembered, and acts against the jobs that still offend.
    fn confirm_and_act(&mut self) {
        let Some(Sample {
            processes, cards, ..
        }) = self.sample(Question::Processes)
        else {
            return;
        };
        // The handles come first, so that each owner is that of the process which its handle would kill.
        let with_handle = |pid| Some((pid, ProcessHandle::open(pid)?));
        let mut handles: HashMap<_, _> = processes
            .iter()
            .filter_map(|one| with_handle(one.pid))
            .collect();
        self.roster = Roster::default();
        let listed = self
            .roster
            .attribute(&self.folder, processes, &mut self.complaints);
        let listed = self.without_the_dying(listed);
        let all_of = |job| {
            part_of(job, &listed)
                .iter()
                .map(|one| one.process.pid)
                .collect::<Vec<_>>()
        };
        let mut take = |pids: Vec<u32>| -> Vec<_> {
            pids.iter()
                .filter_map(|pid| handles.remove_entry(pid))
                .collect()
        };
        for (id, ..) in self.past_grace().filter(|(_, job, _)| job.is_cancelled) {
            take(all_of(id))
                .iter()
                .for_each(|(_, handle)| handle.kill());
        }
        let (decision, now) = (self.decide(&listed, &cards), Instant::now());
        for (id, (reason, pids)) in decision.to_trim {
            self.dying.extend(pids.iter().map(|&pid| (pid, now)));
            self.counters.processes_ended += pids.len() as u64;
            self.jobs.entry(id).and_modify(|job| job.strike(now));
            stop::end(&self.folder, id, Ending::Processes, reason, take(pids));
        }
        for (id, reason) in decision.to_cancel {
            self.dying
                .extend(all_of(id).into_iter().map(|pid| (pid, now)));
            self.counters.jobs_stopped += 1;
            self.jobs
                .entry(id)
                .and_modify(|job| job.is_cancelled = true);
            stop::end(&self.folder, id, Ending::Job, reason, take(all_of(id)));
        }
    }

    fn do_chores(&mut self, listed: Option<&[Listed]>) {
        self.roster.forget_strangers();
        let swept = self.folder.sweep();
        self.health.set_lasting_trouble(
            swept
                .err()
                .map(|cause| format!("cannot look after the jobs' records: {cause}")),
        );
        if let Some(file) = &self.conf.metrics_file {
            self.write_metrics(file, listed);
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
            measured: &self.measured,
            names: &|job| self.names.of(job),
            listed,
            counters: self.counters,
            heartbeat: self.health.last(),
        };
        if let Err(error) = metrics::publish(file, &state.to_text()) {
            eprintln!("cannot write the metrics to {file}: {error}");
        }
    }
}
