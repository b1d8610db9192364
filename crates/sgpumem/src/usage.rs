//! `sgpumem usage`: use against the request. The figures are on the job's nodes while it runs,
//! and afterwards only in Slurm's accounting.

use std::env;

use gpu_mem_model::report::snapshot::{Job, Phase};
use gpu_mem_model::report::usage::Figures;
use gpu_mem_model::request::{Request, Scope};
use gpu_mem_model::size::parse_mib;
use gpu_mem_model::{hostlist, report::usage};
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::records::NodeFolder;

use crate::installation::run;
use crate::status::or_unknown;
use crate::{Outcome, controller};

#[derive(clap::Args)]
pub struct Options {
    /// The job's id [default: each of your running jobs that has a share]
    job: Option<u32>,
    /// Print this node's figures, from inside a step of the job
    #[arg(long, hide = true, requires = "job")]
    here: bool,
}

/// In MiB.
#[derive(Clone, Copy, Default)]
struct Reading {
    now: u64,
    figures: Figures,
    largest_card: Option<u64>,
}

#[derive(Default)]
struct Row {
    node: Option<String>,
    request: Option<u64>,
    reading: Reading,
    /// Its peak is Slurm's own sample of a job that failed, perhaps for a refusal that we cannot see.
    may_have_needed_more: bool,
}

fn read_ledger(node: &str, job: u32) -> Outcome<Reading> {
    let folder = NodeFolder::new(node);
    let used = LedgerFile::open(&folder.job(job).ledger())?.read();
    Ok(Reading {
        now: usage::mib(used.now),
        figures: used.figures(),
        largest_card: folder.largest_pool_mib(),
    })
}

impl Reading {
    /// What `--here` prints after the node's name.
    fn to_words(self) -> String {
        let Figures { peak, needed } = self.figures;
        format!(
            "{} {peak} {needed} {}",
            self.now,
            self.largest_card.unwrap_or(0)
        )
    }

    fn from_words(words: &str) -> Self {
        let mut numbers = words.split(' ').map(|word| word.parse().unwrap_or(0));
        let [now, peak, needed, largest_card] = [(); 4].map(|()| numbers.next().unwrap_or(0));
        Self {
            now,
            figures: Figures { peak, needed },
            largest_card: Some(largest_card).filter(|&mib| mib > 0),
        }
    }
}

/// A share for each task is known only as a node's total, which the holdings give.
fn requested(job: &Job, node: usize) -> Option<u64> {
    let held = job
        .holdings
        .get(node)
        .and_then(|held| gpu_mem_model::gres::entries(held).find(|offer| offer.name == "gpu_mem"));
    held.map(|offer| offer.count()).or_else(|| {
        Some(
            Request::parse(&[(Scope::Node, &job.request)])
                .ok()??
                .share
                .mib,
        )
    })
}

/// Only the job's user and root can read a ledger, and only on its node, so a small step goes there.
fn of_running(job: &Job) -> Outcome<Vec<Row>> {
    let nodes = hostlist::expand(&job.nodes)?;
    let mut readings: Vec<_> = nodes
        .iter()
        .map(|node| read_ledger(node, job.id).ok())
        .collect();
    if readings.iter().any(Option::is_none) {
        let (id, count, program) = (
            job.id.to_string(),
            nodes.len().to_string(),
            env::current_exe()?,
        );
        let step = [
            "--jobid",
            &id,
            "-N",
            &count,
            "-n",
            &count,
            "-c1",
            "--overlap",
            "--immediate=10",
            "--gres=none",
        ];
        let command = [
            "--job-name=sgpumem",
            "--chdir=/",
            &program.to_string_lossy(),
            "usage",
            "--here",
            &id,
        ];
        let printed = run("srun", &[&step[..], &command].concat()).unwrap_or_else(|error| {
            eprintln!("sgpumem: cannot look inside job {id}, as only its user can: {error}");
            String::new()
        });
        for (node, words) in printed.lines().filter_map(|line| line.split_once(' ')) {
            if let Some(at) = nodes.iter().position(|name| name == node) {
                readings[at] = Some(Reading::from_words(words));
            }
        }
    }
    let row = |(at, (node, reading)): (usize, (String, Option<Reading>))| Row {
        node: Some(node),
        request: requested(job, at),
        reading: reading.unwrap_or_default(),
        may_have_needed_more: false,
    };
    Ok(nodes
        .into_iter()
        .zip(readings)
        .enumerate()
        .map(row)
        .collect())
}

fn of_finished(id: u32, known: Option<&Job>) -> Outcome<Row> {
    let sacct = |field| {
        run(
            "sacct",
            &["-nP", "--noconvert", "-j", &id.to_string(), "-o", field],
        )
        .unwrap_or_default()
    };
    let values = |text: &str, key: &str| -> Vec<String> {
        text.split([',', '\n'])
            .filter_map(|pair| pair.strip_prefix(key))
            .map(String::from)
            .collect()
    };
    let allocated = sacct("AllocTRES");
    let first = |key| values(&allocated, key).first()?.parse::<u64>().ok();
    let request = known
        .and_then(|job| requested(job, 0))
        .or_else(|| first("gres/gpu_mem=")?.checked_div(first("node=")?));
    if request.is_none() {
        Err(format!(
            "Slurm knows of no share for job {id}; for old jobs it needs AccountingStorageTRES=gres/gpu_mem"
        ))?;
    }
    let comment =
        known.map_or(String::new(), |job| job.admin_comment.clone()) + " " + &sacct("AdminComment");
    // Slurm's own counter, where it was built with NVML. A plain number is bytes.
    let sampled = values(&sacct("TRESUsageInMax"), "gres/gpumem=").into_iter();
    let sampled = sampled.filter_map(|value| {
        value
            .parse()
            .map(usage::mib)
            .or_else(|_| parse_mib(&value))
            .ok()
    });
    let mut row = Row {
        request,
        ..Row::default()
    };
    row.reading.figures = Figures::in_comment(&comment);
    if row.reading.figures.enough() == 0 {
        row.reading.figures.peak = sampled.max().unwrap_or(0);
        row.may_have_needed_more = sacct("State").lines().any(|state| state != "COMPLETED");
    }
    Ok(row)
}

/// One request serves all of a job's nodes, so each row has the suggestion for the neediest.
fn print_rows(id: u32, rows: &[Row]) {
    let neediest = rows.iter().max_by_key(|row| row.reading.figures.enough());
    let suggestion = neediest
        .filter(|row| !row.may_have_needed_more)
        .and_then(|row| row.reading.figures.suggestion(row.reading.largest_card));
    for row in rows {
        let Reading { now, figures, .. } = row.reading;
        let measured = |mib| or_unknown((figures.peak > 0).then_some(mib));
        let (node, now) = row
            .node
            .as_deref()
            .map_or(("-", "-".to_owned()), |node| (node, measured(now)));
        let (request, peak) = (or_unknown(row.request), measured(figures.peak));
        let suggested = suggestion
            .as_deref()
            .filter(|_| figures.enough() > 0)
            .unwrap_or("-");
        println!("{id:<10} {node:<12} {request:>11} {now:>8} {peak:>8}  {suggested}");
    }
}

pub fn main(options: Options) -> Outcome {
    if let (true, Some(job)) = (options.here, options.job) {
        let node = env::var("SLURMD_NODENAME")?;
        println!("{node} {}", read_ledger(&node, job)?.to_words());
        return Ok(());
    }
    let mut jobs = controller::snapshot(true)?.jobs;
    jobs.retain(|job| requested(job, 0).is_some());
    // SAFETY: getuid has no preconditions.
    let me = unsafe { libc::getuid() };
    let own = jobs
        .iter()
        .filter(|job| job.user == me && job.phase == Phase::Holding)
        .map(|job| job.id);
    let mut rows = Vec::new();
    for id in options.job.map_or_else(|| own.collect(), |id| vec![id]) {
        let found = match jobs.iter().find(|job| job.id == id) {
            Some(job) if job.phase == Phase::Holding => of_running(job)?,
            Some(job) if job.phase == Phase::Pending => Err(format!(
                "job {id} has not started; see `sgpumem check --job {id}`"
            ))?,
            known => vec![of_finished(id, known)?],
        };
        rows.push((id, found));
    }
    println!(
        "{:<10} {:<12} {:>11} {:>8} {:>8}  SUGGESTED",
        "JOB", "NODE", "REQUEST_MIB", "NOW_MIB", "PEAK_MIB"
    );
    for (id, rows) in rows {
        print_rows(id, &rows);
    }
    Ok(())
}
