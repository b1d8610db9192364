//! `sgpumem usage`: use against the request. The figures are on the job's nodes while it runs,
//! and afterwards only in Slurm's accounting.

mod accounting;
mod finished;
mod job_report;
mod jobs;
mod period;
mod readings;
mod running;
mod summary;
mod summary_table;

use serde::Serialize;

use crate::outcome::Outcome;
use summary::Grouping;

#[derive(clap::Args)]
pub struct Options {
    /// The job's id [default: each of your running jobs that is measured]
    job: Option<u32>,
    /// Add up everyone's jobs: those that run now, or with --since those of a period
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "NAMES",
        conflicts_with = "job"
    )]
    by: Vec<Grouping>,
    /// The start of the period, as sacct takes it: 2027-01-31, now-7days
    #[arg(
        short = 'S',
        long,
        value_name = "TIME",
        requires = "by",
        conflicts_with = "job"
    )]
    since: Option<String>,
    /// The end of the period
    #[arg(
        short = 'E',
        long,
        value_name = "TIME",
        requires = "since",
        default_value = "now"
    )]
    until: String,
    /// Print JSON, with null for what is unknown
    #[arg(long)]
    json: bool,
    /// Print this node's figures, from inside a step of the job
    #[arg(long, hide = true, requires = "job")]
    here: bool,
}

fn json_line(report: &impl Serialize) -> Outcome<String> {
    Ok(serde_json::to_string(report)? + "\n")
}

pub fn main(options: Options) -> Outcome {
    if let (true, Some(job)) = (options.here, options.job) {
        return Ok(readings::print_here(job)?);
    }
    let text = if options.by.is_empty() {
        let report = jobs::report(options.job)?;
        match options.json {
            true => json_line(&report)?,
            false => report.to_table(),
        }
    } else {
        let times = options.since.map(|since| [since, options.until]);
        let summary = summary::gather(&options.by, times)?;
        match options.json {
            true => json_line(&summary)?,
            false => summary_table::render(&summary, &options.by)?,
        }
    };
    print!("{text}");
    Ok(())
}
