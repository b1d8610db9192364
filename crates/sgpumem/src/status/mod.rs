//! `sgpumem status`: each card, and who holds what of it.

mod table;
mod users;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use std::{env, thread};

use gpu_mem_model::hostlist;
use gpu_mem_model::report::occupancy::{self, CardUse};
use gpu_mem_model::report::snapshot::Snapshot;
use gpu_mem_model::size::SMALLEST_SHARE_MIB;
use serde::Serialize;

use crate::{Outcome, controller};
pub use table::or_unknown;

#[derive(clap::Args)]
pub struct Options {
    /// Only these nodes, such as gpu[01-04]
    #[arg(
        short = 'n',
        long,
        visible_short_alias = 'w',
        visible_alias = "nodelist",
        value_name = "NODES"
    )]
    nodes: Option<String>,
    /// Only the nodes of these partitions
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    partition: Vec<String>,
    /// Only the cards on which these users have jobs, by name or number
    #[arg(short, long, value_delimiter = ',', value_name = "USERS", value_parser = users::id_of)]
    user: Vec<u32>,
    /// Only the cards on which you have jobs
    #[arg(long)]
    me: bool,
    /// Print JSON, with null for what is unknown
    #[arg(long)]
    json: bool,
    /// Print again every so many seconds
    #[arg(long, short = 'i', visible_alias = "iterate", value_name = "SECONDS", num_args = 0..=1, default_missing_value = "5")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    watch: Option<u64>,
}

#[derive(Serialize)]
pub struct NodeReport<'a> {
    pub name: &'a str,
    pub state: &'a str,
    pub takes_jobs: bool,
    pub cards: Vec<CardUse>,
}

#[derive(Serialize)]
pub struct Largest<'a> {
    pub mib: u64,
    pub node: &'a str,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub nodes: Vec<NodeReport<'a>>,
    /// By free GPU memory alone: CPUs, limits and the queue may still hold a job back.
    pub largest_request_now: Option<Largest<'a>>,
    /// Whether some card's free memory is unknown, so that more may be free.
    pub has_unknowns: bool,
}

/// The cards of the nodes that are in any of the partitions, or of all if there are none.
pub fn report<'a>(
    snapshot: &'a Snapshot,
    nodes: Option<&[String]>,
    partitions: &[String],
) -> Report<'a> {
    let nodes: Vec<_> = (occupancy::of_cluster(snapshot).into_iter())
        .filter(|(node, _)| nodes.is_none_or(|names| names.contains(&node.name)))
        .filter(|(node, _)| {
            partitions.is_empty()
                || node
                    .partitions
                    .split(',')
                    .any(|name| partitions.iter().any(|wanted| wanted == name))
        })
        .map(|(node, cards)| NodeReport {
            name: &node.name,
            state: &node.state,
            takes_jobs: node.takes_jobs(),
            cards,
        })
        .collect();
    let in_service = || {
        nodes
            .iter()
            .filter(|node| node.takes_jobs)
            .flat_map(|node| node.cards.iter().map(|card| (node.name, card.free_mib)))
    };
    let largest = in_service()
        .filter_map(|(node, mib)| Some(Largest { mib: mib?, node }))
        .rev()
        .max_by_key(|largest| largest.mib);
    Report {
        largest_request_now: largest.filter(|largest| largest.mib >= SMALLEST_SHARE_MIB),
        has_unknowns: in_service().any(|(_, mib)| mib.is_none()),
        nodes,
    }
}

pub fn main(mut options: Options) -> Outcome {
    // SAFETY: getuid has no preconditions.
    options
        .user
        .extend(options.me.then(|| unsafe { libc::getuid() }));
    let nodes = options.nodes.as_deref().map(hostlist::expand).transpose()?;
    let terminal = io::stdout().is_terminal();
    let colour = terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    loop {
        let snapshot = controller::snapshot(true)?;
        let mut report = report(&snapshot, nodes.as_deref(), &options.partition);
        if report.nodes.is_empty() && !options.json {
            Err("no such node offers gpu_mem; `sinfo -N -o '%N %P %G'` shows which do")?;
        }
        if !options.user.is_empty() {
            for node in &mut report.nodes {
                node.cards.iter_mut().for_each(|card| {
                    card.jobs
                        .retain(|holder| options.user.contains(&holder.uid))
                });
                node.cards.retain(|card| !card.jobs.is_empty());
            }
            report.nodes.retain(|node| !node.cards.is_empty());
        }
        let clear = if terminal && options.watch.is_some() && !options.json {
            "\x1b[H\x1b[2J"
        } else {
            ""
        };
        let text = if options.json {
            serde_json::to_string(&report)? + "\n"
        } else {
            table::render(&report, colour)
        };
        io::stdout().write_all(format!("{clear}{text}").as_bytes())?;
        let Some(seconds) = options.watch else {
            return Ok(());
        };
        thread::sleep(Duration::from_secs(seconds));
    }
}
