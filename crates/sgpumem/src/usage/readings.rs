//! A running job's ledgers: on this host, or through a brief step on the job's nodes.

use std::env;

use gpu_mem_model::report::usage::{self, Figures};
use gpu_mem_model::{Result, error};
use gpu_mem_node::programs::run;
use gpu_mem_state::ledger::Use;
use gpu_mem_state::records::NodeFolder;

use crate::outcome::Outcome;

/// A job's use of one card, in MiB.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub now: u64,
    pub figures: Figures,
    /// The largest pool of the node.
    pub largest_card: Option<u64>,
    /// The oldest ledgers do not have it. For a whole GPU, it is the card's pool.
    pub share: Option<u64>,
}

pub fn unless_zero(mib: u64) -> Option<u64> {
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
    let uses = folder.job_of_either_kind(job).uses()?;
    Ok(uses.into_iter().map(reading).collect())
}

pub fn print_here(job: u32) -> Result {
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

/// The readings of each of the job's nodes. It starts a step only if this host lacks some.
pub fn of_nodes(job: u32, nodes: &[String]) -> Outcome<Vec<Vec<Reading>>> {
    let local = nodes.iter().map(|node| read_ledgers(node, job));
    let mut all = local.collect::<Result<Vec<_>>>()?;
    if all.iter().any(Vec::is_empty) {
        let printed = ask_nodes(job, nodes.len())?;
        for (node, readings) in nodes.iter().zip(&mut all) {
            if readings.is_empty() {
                let lines = printed.lines();
                let of_node = lines.filter_map(|line| line.strip_prefix(node)?.strip_prefix(' '));
                readings.extend(of_node.map(Reading::from_words));
            }
        }
    }
    Ok(all)
}

#[test]
fn a_node_with_an_older_sgpumem_gives_no_share() {
    let reading = Reading::from_words("500 2000 0 8192");
    assert_eq!((reading.figures.peak, reading.share), (2000, None));
    assert_eq!(reading.to_words(), "500 2000 0 8192 0");
}
