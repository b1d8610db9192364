//! What `usage --by` shows, as data. It asks the controller and sacct once each, and no node.

use std::collections::{BTreeMap, HashMap};

use gpu_mem_model::report::snapshot::{Job, Phase};
use gpu_mem_model::report::totals::{Allocation, Kind, Totals};
use serde::Serialize;

use super::accounting;
use super::period::Period;
use crate::outcome::Outcome;
use crate::slurm::controller;
use crate::status::UserNames;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    User,
    Account,
}

#[derive(Serialize)]
pub struct Summary {
    /// With one, amounts are GiB-hours and GPU-hours. Without, they are GiB and GPUs at this moment.
    pub period: Option<Period>,
    /// First those with the most to spare.
    pub groups: Vec<Group>,
    pub shares: Totals,
    pub whole_gpus: Totals,
    /// Whether `PrivateData` may have hidden other users' jobs.
    pub jobs_are_private: bool,
}

#[derive(Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub totals: Totals,
}

/// A name is `None` unless the jobs are grouped by it.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub user: Option<String>,
    pub account: Option<String>,
    pub kind: Kind,
}

struct Counted {
    uid: u32,
    account: String,
    held: Allocation,
    weight: f64,
}

fn running_now(jobs: Vec<Job>) -> Vec<Counted> {
    let count = |job: Job| {
        Some(Counted {
            held: Allocation::of_running(&job)?,
            uid: job.user,
            account: job.account,
            weight: 1.0,
        })
    };
    jobs.into_iter().filter_map(count).collect()
}

fn in_period(period: &Period, running: &[Job]) -> Outcome<Vec<Counted>> {
    // Accounting may not get a job's AdminComment until the job ends.
    let comments: HashMap<_, _> = running
        .iter()
        .map(|job| (job.id, &job.admin_comment))
        .collect();
    let count = |run: accounting::Run| {
        let newer = comments
            .get(&run.job)
            .copied()
            .filter(|_| run.end.is_none());
        Some(Counted {
            held: Allocation::in_accounting(&run.allocated, newer.unwrap_or(&run.admin_comment))?,
            uid: run.uid,
            account: run.account,
            weight: period.hours_of(run.start, run.end),
        })
    };
    let runs = accounting::runs_in(period)?;
    Ok(runs.into_iter().filter_map(count).collect())
}

/// `times` are those of `--since` and `--until`.
pub fn gather(by: &[Grouping], times: Option<[String; 2]>) -> Outcome<Summary> {
    let mut snapshot = controller::snapshot(true)?;
    snapshot.jobs.retain(|job| job.phase == Phase::Holding);
    let period = times.map(Period::new).transpose()?;
    let jobs = match &period {
        Some(period) => in_period(period, &snapshot.jobs)?,
        None => running_now(snapshot.jobs),
    };
    let user_names = UserNames::default();
    let mut by_key = BTreeMap::<Key, Totals>::new();
    let [mut shares, mut whole_gpus] = [Totals::default(); 2];
    for job in jobs {
        let totals = Totals::of_job(&job.held, job.weight);
        let key = Key {
            user: by.contains(&Grouping::User).then(|| user_names.of(job.uid)),
            account: by.contains(&Grouping::Account).then_some(job.account),
            kind: job.held.kind,
        };
        match key.kind {
            Kind::Share => shares += totals,
            Kind::Whole => whole_gpus += totals,
        }
        *by_key.entry(key).or_default() += totals;
    }
    let group = |(key, totals)| Group { key, totals };
    let mut groups: Vec<_> = by_key.into_iter().map(group).collect();
    groups.sort_by(|one, other| other.totals.spare.total_cmp(&one.totals.spare));
    Ok(Summary {
        period,
        groups,
        shares,
        whole_gpus,
        jobs_are_private: snapshot.jobs_are_private,
    })
}
