//! `sgpumem usage`: use against the request. The figures are on the job's nodes while it runs,
//! and afterwards only in Slurm's accounting.

use std::env;

use gpu_mem_model::request::{Request, Scope};
use gpu_mem_model::size::parse_mib;
use gpu_mem_model::snapshot::{Job, Phase};
use gpu_mem_model::{hostlist, usage};
use gpu_mem_node::ledger::LedgerFile;
use gpu_mem_node::records::NodeFolder;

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

#[derive(Default)]
struct Row {
    node: Option<String>,
    request: Option<u64>,
    now: Option<u64>,
    peak: Option<u64>,
}

fn read_ledger(node: &str, job: u32) -> Outcome<(u64, u64)> {
    let used = LedgerFile::open(&NodeFolder::new(node).job(job).ledger())?.read();
    Ok((usage::mib(used.now), usage::mib(used.peak)))
}

/// A share for each task is known only as a node's total, which the holdings give.
fn requested(job: &Job, node: usize) -> Option<u64> {
    let held = job.holdings.get(node).and_then(|held| {
        gpu_mem_model::node_gres::offers(held).find(|offer| offer.name == "gpu_mem")
    });
    held.map(|offer| offer.count).or_else(|| {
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
    let mut figures: Vec<_> = nodes
        .iter()
        .map(|node| read_ledger(node, job.id).ok())
        .collect();
    if figures.contains(&None) {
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
        for line in printed.lines() {
            let [node, now, peak] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            if let Some(at) = nodes.iter().position(|name| name == node) {
                figures[at] = now.parse().ok().zip(peak.parse().ok());
            }
        }
    }
    let row = |(at, (node, figures)): (usize, (String, Option<(u64, u64)>))| {
        let (now, peak) = figures.unzip();
        Row {
            node: Some(node),
            request: requested(job, at),
            now,
            peak,
        }
    };
    Ok(nodes
        .into_iter()
        .zip(figures)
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
    let peak = usage::peak_in_comment(&comment).or(sampled.filter(|&mib| mib > 0).max());
    Ok(Row {
        request,
        peak,
        ..Row::default()
    })
}

pub fn main(options: Options) -> Outcome {
    if let (true, Some(job)) = (options.here, options.job) {
        let node = env::var("SLURMD_NODENAME")?;
        let (now, peak) = read_ledger(&node, job)?;
        println!("{node} {now} {peak}");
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
        rows.extend(found.into_iter().map(|row| (id, row)));
    }
    println!(
        "{:<10} {:<12} {:>11} {:>8} {:>8}  SUGGESTED",
        "JOB", "NODE", "REQUEST_MIB", "NOW_MIB", "PEAK_MIB"
    );
    for (id, row) in rows {
        let now = if row.node.is_some() {
            or_unknown(row.now)
        } else {
            "-".to_owned()
        };
        let (node, request, peak) = (
            row.node.as_deref().unwrap_or("-"),
            or_unknown(row.request),
            or_unknown(row.peak),
        );
        let suggested = row
            .peak
            .filter(|&peak| peak > 0)
            .map_or("-".to_owned(), usage::suggestion);
        println!("{id:<10} {node:<12} {request:>11} {now:>8} {peak:>8}  {suggested}");
    }
    Ok(())
}
