//! `sgpumem usage`: use against the request. The figures are on the job's nodes while it runs,
//! and afterwards only in Slurm's accounting.

use std::env;

use gpu_mem_model::gres::{self, Entry};
use gpu_mem_model::report::snapshot::{Job, Phase};
use gpu_mem_model::report::usage::{self, Figures};
use gpu_mem_model::request::Share;
use gpu_mem_model::size::parse_mib;
use gpu_mem_model::{GPU_MEM, Result, error, hostlist, refuse};
use gpu_mem_node::programs::run;
use gpu_mem_state::ledger::Use;
use gpu_mem_state::records::NodeFolder;

use crate::outcome::Outcome;
use crate::slurm::controller;
use crate::status::or_unknown;

#[derive(clap::Args)]
pub struct Options {
    /// The job's id [default: each of your running jobs that has a share]
    job: Option<u32>,
    /// Print this node's figures, from inside a step of the job
    #[arg(long, hide = true, requires = "job")]
    here: bool,
}

/// A job's use of one card, in MiB.
#[derive(Clone, Copy, Default)]
struct Reading {
    now: u64,
    figures: Figures,
    /// The largest pool of the node.
    largest_card: Option<u64>,
    /// The oldest ledgers do not have it.
    share: Option<u64>,
}

struct Row {
    /// The node, and the card if the job has several there. `None` for a job that has ended.
    place: Option<String>,
    request: Option<u64>,
    reading: Reading,
    /// Its peak is Slurm's own sample of a job that failed, perhaps for a refusal that we cannot see.
    may_have_needed_more: bool,
}

fn unless_zero(mib: u64) -> Option<u64> {
    (mib > 0).then_some(mib)
}

impl Reading {
    /// What `--here` prints after the node's name. Another node may have an older or a newer
    /// `sgpumem`, so a new figure goes at the end.
    fn to_words(self) -> String {
        let (now, Figures { peak, needed }) = (self.now, self.figures);
        let [largest_card, share] = [self.largest_card, self.share].map(|mib| mib.unwrap_or(0));
        format!("{now} {peak} {needed} {largest_card} {share}")
    }

    fn from_words(words: &str) -> Self {
        let mut numbers = words.split(' ').map(|word| word.parse().unwrap_or(0));
        let mut next = || numbers.next().unwrap_or(0);
        Self {
            now: next(),
            figures: Figures {
                peak: next(),
                needed: next(),
            },
            largest_card: unless_zero(next()),
            share: unless_zero(next()),
        }
    }
}

/// A reading for each of the job's cards. It is empty unless this host is that node, and the caller
/// is the job's user or root.
fn read_ledgers(node: &str, job: u32) -> Result<Vec<Reading>> {
    let folder = NodeFolder::new(node);
    let reading = |used: Use| Reading {
        now: usage::mib(used.now),
        figures: used.figures(),
        largest_card: folder.largest_pool_mib(),
        share: unless_zero(usage::mib(used.share)),
    };
    Ok(folder.job(job).uses()?.into_iter().map(reading).collect())
}

fn print_here(job: u32) -> Result {
    let node = env::var("SLURMD_NODENAME").map_err(|_| {
        error!(
            Request,
            "SLURMD_NODENAME is not set", "use --here only in a step of the job"
        )
    })?;
    for reading in read_ledgers(&node, job)? {
        println!("{node} {}", reading.to_words());
    }
    Ok(())
}

/// Runs `--here` on each of the job's nodes, in a step that takes no GPU, and gives its output.
fn ask_nodes(job: u32, node_count: usize) -> Outcome<String> {
    let (id, count) = (job.to_string(), node_count.to_string());
    let program = env::current_exe()?.to_string_lossy().into_owned();
    let arguments = [
        &["--jobid", &id, "-N", &count, "-n", &count, "-c1"][..],
        &["--overlap", "--immediate=10", "--gres=none"],
        &["--job-name=sgpumem", "--chdir=/"],
        &[&program, "usage", "--here", &id],
    ];
    Ok(run("srun", &arguments.concat()).unwrap_or_else(|error| {
        eprintln!("sgpumem: cannot look inside job {id}, which only its user can do: {error}");
        String::new()
    }))
}

/// The MiB on each card of the job's node at this position. The sum of a node's tasks on one card is
/// known only from the holdings.
fn requested(job: &Job, node: usize) -> Option<u64> {
    let share = Share::of_job(&job.request)?;
    let holdings = job.holdings.get(node).map_or("", String::as_str);
    let held = gres::entries(holdings).find(|entry| entry.is(GPU_MEM) && entry.count() > 0);
    Some(
        held.filter(|_| !share.cards.can_be_several())
            .map_or(share.mib, |held| held.count()),
    )
}

/// `request` is the job's MiB on each card, by Slurm.
fn rows_of_node(node: &str, request: Option<u64>, readings: &[Reading]) -> Vec<Row> {
    let row = |place, request, reading| Row {
        place: Some(place),
        request,
        reading,
        may_have_needed_more: false,
    };
    match *readings {
        [] => vec![row(node.to_owned(), request, Reading::default())],
        // Cards that NVML has not named have one ledger, for their sum.
        [only] => vec![row(node.to_owned(), only.share.or(request), only)],
        _ => (0..)
            .zip(readings)
            .map(|(card, &reading)| row(format!("{node}:{card}"), reading.share, reading))
            .collect(),
    }
}

fn of_running(job: &Job) -> Outcome<Vec<Row>> {
    let nodes = hostlist::expand(&job.nodes)?;
    let mut printed = None;
    let mut rows = Vec::new();
    for (position, node) in nodes.iter().enumerate() {
        let mut readings = read_ledgers(node, job.id)?;
        if readings.is_empty() {
            if printed.is_none() {
                printed = Some(ask_nodes(job.id, nodes.len())?);
            }
            let lines = printed.iter().flat_map(|printed| printed.lines());
            let of_node = lines.filter_map(|line| line.strip_prefix(node)?.strip_prefix(' '));
            readings = of_node.map(Reading::from_words).collect();
        }
        rows.extend(rows_of_node(node, requested(job, position), &readings));
    }
    Ok(rows)
}

/// The entries with this name and no type, in a TRES list for each of a job's steps.
fn tres_entries<'a>(lists: &'a str, name: &'a str) -> impl Iterator<Item = Entry<'a>> {
    let entries = lists.lines().flat_map(gres::entries);
    entries.filter(move |entry| entry.is(name) && entry.fields().count() == 1)
}

/// From `AllocTRES`, whose first line is the whole job's.
fn allocated_per_node(allocated: &str) -> Option<u64> {
    let count = |name| Some(tres_entries(allocated, name).next()?.count());
    count(GPU_MEM)?.checked_div(count("node")?)
}

/// From `TRESUsageInMax`: Slurm's own counter, where it was built with NVML. A plain number is bytes.
fn sampled_peak_mib(usage_in_max: &str) -> Option<u64> {
    let values = tres_entries(usage_in_max, "gpumem").flat_map(|entry| entry.fields());
    let in_mib = |value: &str| match value.parse() {
        Ok(bytes) => Some(usage::mib(bytes)),
        Err(_) => parse_mib(value).ok(),
    };
    values.filter_map(in_mib).max()
}

/// `known` is the job, if the controller still has it.
fn of_finished(id: u32, known: Option<&Job>) -> Result<Row> {
    let sacct = |field| {
        let arguments = ["-nP", "--noconvert", "-j", &id.to_string(), "-o", field];
        run("sacct", &arguments).unwrap_or_default()
    };
    let in_controller = known.map_or("", |job| &job.admin_comment);
    let comment = format!("{in_controller} {}", sacct("AdminComment"));
    let request = known
        .and_then(|job| requested(job, 0))
        .or_else(|| usage::share_in_comment(&comment))
        .or_else(|| allocated_per_node(&sacct("AllocTRES")));
    if request.is_none() {
        refuse!(
            Request,
            "Slurm knows of no share for job {id}",
            "check the id. For old jobs it needs AccountingStorageTRES=gres/gpu_mem"
        );
    }
    let mut figures = Figures::in_comment(&comment);
    let mut may_have_needed_more = false;
    if figures.enough() == 0 {
        figures.peak = sampled_peak_mib(&sacct("TRESUsageInMax")).unwrap_or(0);
        may_have_needed_more = sacct("State").lines().any(|state| state != "COMPLETED");
    }
    Ok(Row {
        place: None,
        request,
        reading: Reading {
            figures,
            ..Reading::default()
        },
        may_have_needed_more,
    })
}

/// One request serves all of a job's cards and nodes, so each row has the suggestion for the neediest.
fn print_rows(id: u32, rows: &[Row]) {
    let neediest = rows.iter().max_by_key(|row| row.reading.figures.enough());
    let suggestion = neediest
        .filter(|row| !row.may_have_needed_more)
        .and_then(|row| row.reading.figures.suggestion(row.reading.largest_card));
    for row in rows {
        let Reading { now, figures, .. } = row.reading;
        let measured = |mib| or_unknown((figures.peak > 0).then_some(mib));
        let (place, now) = match &row.place {
            Some(place) => (place.as_str(), measured(now)),
            None => ("-", "-".to_owned()),
        };
        let (request, peak) = (or_unknown(row.request), measured(figures.peak));
        let suggested = suggestion
            .as_deref()
            .filter(|_| figures.enough() > 0)
            .unwrap_or("-");
        println!("{id:<10} {place:<12} {request:>11} {now:>8} {peak:>8}  {suggested}");
    }
}

pub fn main(options: Options) -> Outcome {
    if let (true, Some(job)) = (options.here, options.job) {
        return Ok(print_here(job)?);
    }
    let mut jobs = controller::snapshot(true)?.jobs;
    jobs.retain(|job| requested(job, 0).is_some());
    let me = uzers::get_current_uid();
    let own = jobs
        .iter()
        .filter(|job| job.user == me && job.phase == Phase::Holding)
        .map(|job| job.id);
    let mut rows_by_job = Vec::new();
    for id in options.job.map_or_else(|| own.collect(), |id| vec![id]) {
        let rows = match jobs.iter().find(|job| job.id == id) {
            Some(job) if job.phase == Phase::Holding => of_running(job)?,
            Some(job) if job.phase == Phase::Pending => Err(error!(
                Request,
                "job {id} has not started", "see `sgpumem check --job {id}`"
            ))?,
            known => vec![of_finished(id, known)?],
        };
        rows_by_job.push((id, rows));
    }
    println!(
        "{:<10} {:<12} {:>11} {:>8} {:>8}  SUGGESTED",
        "JOB", "NODE", "REQUEST_MIB", "NOW_MIB", "PEAK_MIB"
    );
    for (id, rows) in rows_by_job {
        print_rows(id, &rows);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_an_older_sgpumem_gives_no_share() {
        let reading = Reading::from_words("500 2000 0 8192");
        assert_eq!((reading.figures.peak, reading.share), (2000, None));
        assert_eq!(reading.to_words(), "500 2000 0 8192 0");
    }

    #[test]
    fn accounting_gives_the_share_of_a_node_and_the_highest_sample() {
        let allocated =
            "cpu=2,gres/gpu_mem:a100=1,gres/gpu_mem=8192,node=2\ngres/gpu_mem=100,node=1";
        assert_eq!(allocated_per_node(allocated), Some(4096));
        assert_eq!(allocated_per_node("cpu=2,node=2"), None);
        let sampled = "\ncpu=00:00:01,gres/gpumem=3145728,mem=9G\ngres/gpumem=2M,gres/gpuutil=70";
        assert_eq!(sampled_peak_mib(sampled), Some(3));
    }
}
