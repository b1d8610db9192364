//! `sgpumem status`: each card, and who holds what of it.

mod cards;
mod fit;
mod table;
mod users;

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use std::{env, thread};

use gpu_mem_model::{error, hostlist};

use crate::outcome::Outcome;
use crate::slurm::controller;
pub use cards::{NodeReport, Report, report};
pub use table::{name_as_cell, or_unknown};
pub use users::UserNames;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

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

pub fn main(options: Options) -> Outcome {
    let names = options.nodes.as_deref().map(hostlist::expand).transpose()?;
    let mut users: HashSet<u32> = options.user.into_iter().collect();
    if options.me {
        users.insert(uzers::get_current_uid());
    }
    let on_terminal = io::stdout().is_terminal();
    let colour = on_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    loop {
        let snapshot = controller::snapshot(true)?;
        let mut report = report(&snapshot, names.as_deref(), &options.partition);
        if report.nodes.is_empty() && !options.json {
            return Err(error!(
                Request,
                "no such node offers gpu_mem", "`sinfo -N -o '%N %P %G'` shows which do"
            )
            .into());
        }
        if !users.is_empty() {
            report.keep_jobs_of(&users);
        }
        let table = || table::render(&report, colour, fit::output_width());
        let text = if options.json {
            serde_json::to_string(&report)? + "\n"
        } else if on_terminal && options.watch.is_some() {
            CLEAR_SCREEN.to_owned() + &table()?
        } else {
            table()?
        };
        io::stdout().write_all(text.as_bytes())?;
        let Some(seconds) = options.watch else {
            return Ok(());
        };
        thread::sleep(Duration::from_secs(seconds));
    }
}
