//! The report as text, with a row for each card.

use std::io::{self, Write};

use gpu_mem_model::quoted;
use gpu_mem_model::report::occupancy::{CardUse, Holder, State};
use tabwriter::TabWriter;

use super::cards::{NodeReport, Report};
use super::users::UserNames;

/// `STATE` is as wide as `unknown`, so that the columns stay in place under `--watch`.
const HEADINGS: &str = "NODE\tGPU\tTYPE\tSTATE  \tSIZE_MIB\tALLOC_MIB\tFREE_MIB\tUSE\tJOBS";
const BAR_WIDTH: usize = 10;

pub fn or_unknown<T: ToString>(value: Option<T>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

pub fn render(report: &Report, colour: bool) -> io::Result<String> {
    let user_names = UserNames::default();
    let mut aligned = Vec::new();
    let mut table = TabWriter::new(&mut aligned).padding(1).ansi(colour);
    writeln!(table, "{HEADINGS}")?;
    for (node, card) in report.cards() {
        writeln!(table, "{}", row(node, card, &user_names, colour))?;
    }
    table.flush()?;

    let mut text = String::new();
    for line in String::from_utf8_lossy(&aligned).lines() {
        // A row with no jobs ends in padding.
        text += line.trim_end();
        text += "\n";
    }
    let largest = largest_request(report);
    Ok(text + &format!("\nLargest request that could start now: {largest}\n"))
}

/// The cells, separated by tabs. A number is padded to end under the end of its heading.
fn row(node: &NodeReport, card: &CardUse, user_names: &UserNames, colour: bool) -> String {
    let (state, ansi_colour) = match card.state {
        State::Free => ("free", 32),
        State::Shared => ("shared", 33),
        State::Whole => ("whole", 31),
        State::Unknown => ("unknown", 39),
    };
    let cells = [
        node.name.to_owned(),
        format!("{:>3}", or_unknown(card.index)),
        card.gpu_type.as_deref().unwrap_or("-").to_owned(),
        state.to_owned(),
        format!("{:>8}", or_unknown(card.size_mib)),
        format!("{:>9}", or_unknown(card.allocated_mib)),
        format!("{:>8}", or_unknown(card.free_mib)),
        if colour {
            format!("[\x1b[{ansi_colour}m{}\x1b[0m]", bar(card))
        } else {
            format!("[{}]", bar(card))
        },
        jobs_cell(node, card, user_names),
    ];
    cells.join("\t")
}

/// How full the card is, rounded up so that the smallest share shows.
fn bar(card: &CardUse) -> String {
    let filled = match (card.state, card.allocated_mib, card.size_mib) {
        (State::Whole, _, _) => BAR_WIDTH,
        (State::Free, _, _) => 0,
        (_, Some(allocated), Some(size)) if allocated >= size => BAR_WIDTH,
        (_, Some(allocated), Some(size)) => (allocated * BAR_WIDTH as u64).div_ceil(size) as usize,
        _ => return "?".repeat(BAR_WIDTH),
    };
    "#".repeat(filled) + &".".repeat(BAR_WIDTH - filled)
}

fn jobs_cell(node: &NodeReport, card: &CardUse, user_names: &UserNames) -> String {
    let describe = |holder: &Holder| {
        let (job, user, name) = (holder.job, user_names.of(holder.uid), quoted(&holder.name));
        match holder.mib {
            Some(mib) => format!("{job} {user} {name} {mib}"),
            None => format!("{job} {user} {name}"),
        }
    };
    let jobs: Vec<_> = card.jobs.iter().map(describe).collect();
    let mut cell = jobs.join(", ");
    if card.takes_no_shares {
        cell += " (kept for whole-GPU jobs)";
    }
    if !node.takes_jobs {
        cell += &format!(" (node is {})", node.state.to_lowercase());
    }
    cell.trim_start().to_owned()
}

fn largest_request(report: &Report) -> String {
    let Some(largest) = &report.largest_request_now else {
        let none = if report.has_unknowns {
            "unknown"
        } else {
            "none"
        };
        return none.to_owned();
    };
    let at_least = if report.has_unknowns { "at least " } else { "" };
    format!("{at_least}gpu_mem:{}, on {}", largest.mib, largest.node)
}
