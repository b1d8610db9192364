//! The report as text, a line for each card.

use std::collections::HashMap;
use std::fmt::Write;

use gpu_mem_model::quoted;
use gpu_mem_model::report::occupancy::{CardUse, State};

use super::{Report, users};

const BAR_WIDTH: u64 = 10;

pub fn or_unknown<T: ToString>(value: Option<T>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

fn bar(card: &CardUse) -> String {
    let filled = match (card.state, card.allocated_mib.zip(card.size_mib)) {
        (State::Whole, _) => BAR_WIDTH,
        (State::Free, _) => 0,
        (_, Some((allocated, size))) => {
            (allocated * BAR_WIDTH).div_ceil(size.max(1)).min(BAR_WIDTH)
        }
        (_, None) => return "?".repeat(BAR_WIDTH as usize),
    };
    "#".repeat(filled as usize) + &".".repeat((BAR_WIDTH - filled) as usize)
}

pub fn render(report: &Report, colour: bool) -> String {
    let cards = || {
        report
            .nodes
            .iter()
            .flat_map(|node| node.cards.iter().map(move |card| (node, card)))
    };
    let node_width = report
        .nodes
        .iter()
        .map(|node| node.name.len())
        .fold(4, usize::max);
    let type_width = cards()
        .filter_map(|(_, card)| card.gpu_type.as_ref().map(String::len))
        .fold(4, usize::max);
    let mut text = format!(
        "{:node_width$} GPU {:type_width$} STATE   SIZE_MIB ALLOC_MIB FREE_MIB {:12} JOBS\n",
        "NODE", "TYPE", "USE"
    );
    let mut names = HashMap::new();
    for (node, card) in cards() {
        let (state, code) = match card.state {
            State::Free => ("free", 32),
            State::Shared => ("shared", 33),
            State::Whole => ("whole", 31),
            State::Unknown => ("unknown", 39),
        };
        let bar = if colour {
            format!("\x1b[{code}m{}\x1b[0m", bar(card))
        } else {
            bar(card)
        };
        let [size, allocated, free] =
            [card.size_mib, card.allocated_mib, card.free_mib].map(or_unknown);
        let (index, gpu_type) = (
            or_unknown(card.index),
            card.gpu_type.as_deref().unwrap_or("-"),
        );
        let _ = write!(
            text,
            "{:node_width$} {index:>3} {gpu_type:type_width$} {state:7} {size:>8} {allocated:>9} {free:>8} [{bar}]",
            node.name
        );
        for (position, holder) in card.jobs.iter().enumerate() {
            let user = names
                .entry(holder.uid)
                .or_insert_with(|| users::name_of(holder.uid));
            let share = holder.mib.map_or(String::new(), |mib| format!(" {mib}"));
            let comma = if position == 0 { "" } else { "," };
            let _ = write!(
                text,
                "{comma} {} {user} {}{share}",
                holder.job,
                quoted(&holder.name)
            );
        }
        if !node.takes_jobs {
            let _ = write!(text, " (node is {})", node.state.to_lowercase());
        }
        text.push('\n');
    }
    let largest = match (&report.largest_request_now, report.has_unknowns) {
        (Some(largest), false) => format!("gpu_mem:{}, on {}", largest.mib, largest.node),
        (Some(largest), true) => format!("at least gpu_mem:{}, on {}", largest.mib, largest.node),
        (None, false) => "none".to_owned(),
        (None, true) => "unknown".to_owned(),
    };
    text + &format!("\nLargest request that could start now: {largest}\n")
}
