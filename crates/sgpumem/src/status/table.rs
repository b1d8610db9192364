//! The report as text, with a row for each card. Jobs that do not fit beside it go under it.

use std::io::{self, Write};

use gpu_mem_model::quoted;
use gpu_mem_model::report::occupancy::{CardUse, Holder, State};
use tabwriter::TabWriter;
use unicode_width::UnicodeWidthStr;

use super::cards::{NodeReport, Report};
use super::fit;
use super::users::UserNames;

/// `STATE` is as wide as `unknown`, so that the columns stay in place under `--watch`.
const HEADINGS: [&str; 8] = [
    "NODE",
    "GPU",
    "TYPE",
    "STATE  ",
    "SIZE_MIB",
    "ALLOC_MIB",
    "FREE_MIB",
    "USE",
];
/// The order in which columns give way on a narrow terminal.
const LEAST_NEEDED: [&str; 5] = ["USE", "ALLOC_MIB", "TYPE", "STATE  ", "SIZE_MIB"];
const JOBS_HEADING: &str = "JOBS";
const INDENT: &str = "    ";
const BAR_WIDTH: usize = 10;

/// A row's cells, in the order of [`HEADINGS`].
type Cells = [String; HEADINGS.len()];

pub fn or_unknown<T: ToString>(value: Option<T>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// A user's or an account's name. One that could break the table or steer the terminal is quoted.
pub fn name_as_cell(name: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-.@$".contains(character);
    match name {
        "" => "-".to_owned(),
        _ if name.chars().all(is_plain) => name.to_owned(),
        _ => quoted(name),
    }
}

/// The headings and then each row, padded to where its jobs begin.
fn align(rows: &[Cells], left_out: &[&str], colour: bool) -> io::Result<Vec<String>> {
    let mut aligned = Vec::new();
    let mut table = TabWriter::new(&mut aligned).padding(1).ansi(colour);
    for cells in [&HEADINGS.map(String::from)].into_iter().chain(rows) {
        for (cell, heading) in cells.iter().zip(HEADINGS) {
            if !left_out.contains(&heading) {
                write!(table, "{cell}\t")?;
            }
        }
        writeln!(table)?;
    }
    table.flush()?;
    Ok(String::from_utf8_lossy(&aligned)
        .lines()
        .map(String::from)
        .collect())
}

/// The same, with as many columns as fit.
fn align_within(width: usize, rows: &[Cells], colour: bool) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    for count in 0..=LEAST_NEEDED.len() {
        lines = align(rows, &LEAST_NEEDED[..count], colour)?;
        if lines[0].width() + JOBS_HEADING.len() <= width {
            break;
        }
    }
    Ok(lines)
}

pub fn render(report: &Report, colour: bool, width: usize) -> io::Result<String> {
    let user_names = UserNames::default();
    let row = |(node, card)| cells(node, card, colour);
    let aligned = align_within(width, &report.cards().map(row).collect::<Vec<_>>(), colour)?;
    let room_beside = width.saturating_sub(aligned[0].width());
    let mut lines = vec![aligned[0].clone() + JOBS_HEADING];
    for (row, (node, card)) in aligned[1..].iter().zip(report.cards()) {
        let jobs = jobs_and_remarks(node, card, &user_names);
        let in_one_line = jobs.join(" ");
        if in_one_line.width() <= room_beside {
            lines.push(format!("{row}{in_one_line}").trim_end().to_owned());
        } else {
            lines.push(row.trim_end().to_owned());
            let room_under = width.saturating_sub(INDENT.len());
            let under = fit::fill(jobs.iter().map(String::as_str), room_under);
            lines.extend(under.iter().map(|line| format!("{INDENT}{line}")));
        }
    }
    lines.push(String::new());
    let largest = format!(
        "Largest request that could start now: {}",
        largest_request(report)
    );
    lines.extend(fit::fill(largest.split(' '), width));
    Ok(lines.join("\n") + "\n")
}

/// A number is padded to end under the end of its heading.
fn cells(node: &NodeReport, card: &CardUse, colour: bool) -> Cells {
    let (state, ansi_colour) = match card.state {
        State::Free => ("free", 32),
        State::Shared => ("shared", 33),
        State::Whole => ("whole", 31),
        State::Unknown => ("unknown", 39),
    };
    [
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
    ]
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

/// Each is kept on one line.
fn jobs_and_remarks(node: &NodeReport, card: &CardUse, user_names: &UserNames) -> Vec<String> {
    let describe = |holder: &Holder| {
        let user = name_as_cell(&user_names.of(holder.uid));
        let (job, name) = (holder.job, quoted(&holder.name));
        match holder.mib {
            Some(mib) => format!("{job} {user} {name} {mib},"),
            None => format!("{job} {user} {name},"),
        }
    };
    let mut items: Vec<_> = card.jobs.iter().map(describe).collect();
    if let Some(last) = items.last_mut() {
        last.pop();
    }
    if card.takes_no_shares {
        items.push("(kept for whole-GPU jobs)".to_owned());
    }
    if !node.takes_jobs {
        items.push(format!("(node is {})", node.state.to_lowercase()));
    }
    items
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
