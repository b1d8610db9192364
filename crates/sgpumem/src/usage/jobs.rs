//! Chooses the jobs that `usage` shows, and where each one's figures come from.

use gpu_mem_model::error;
use gpu_mem_model::report::snapshot::{Job, Phase};
use gpu_mem_model::report::totals::{Allocation, Kind, share_on_each_card};
use gpu_mem_node::{config_files, settings};

use super::job_report::{JobReport, Report};
use super::{finished, running};
use crate::outcome::Outcome;
use crate::slurm::controller;

/// `None` unless the job is running, with a share or a GPU.
fn kind_of_running(job: &Job) -> Option<Kind> {
    if job.phase != Phase::Holding {
        return None;
    }
    match share_on_each_card(job, 0) {
        Some(_) => Some(Kind::Share),
        None => Allocation::of_running(job).map(|held| held.kind),
    }
}

fn of_one(id: u32, known: Option<&Job>) -> Outcome<JobReport> {
    if known.is_some_and(|job| job.phase == Phase::Pending) {
        Err(error!(
            Request,
            "job {id} has not started", "see `sgpumem check --job {id}`"
        ))?;
    }
    let Some((job, kind)) = known.zip(known.and_then(kind_of_running)) else {
        return Ok(finished::report(id, known)?);
    };
    let report = running::report(job, kind)?;
    if kind == Kind::Whole && report.cards.iter().all(|card| card.request_mib.is_none()) {
        Err(error!(
            Request,
            "job {id} has whole GPUs, and no figures could be read for it",
            "they are measured with MeasureWholeGpus=yes in gpu_mem.conf, from the job's start"
        ))?;
    }
    Ok(report)
}

fn own_running(jobs: &[Job]) -> Outcome<Vec<JobReport>> {
    // Where whole GPUs are not measured, a step in each such job would find nothing.
    let conf = settings::read(&config_files::slurm_conf_path()).unwrap_or_default();
    let me = uzers::get_current_uid();
    let own = jobs.iter().filter(|job| job.user == me);
    own.filter_map(|job| Some((job, kind_of_running(job)?)))
        .filter(|&(_, kind)| kind == Kind::Share || conf.measure_whole_gpus)
        .map(|(job, kind)| running::report(job, kind))
        .collect()
}

/// Of this job, or else of the caller's running ones.
pub fn report(id: Option<u32>) -> Outcome<Report> {
    let known = controller::snapshot(true)?.jobs;
    let jobs = match id {
        Some(id) => vec![of_one(id, known.iter().find(|job| job.id == id))?],
        None => own_running(&known)?,
    };
    Ok(Report { jobs })
}
