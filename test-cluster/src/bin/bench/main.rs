//! `make bench`: ratios against stock Slurm or a bare driver, taken in turns within one run.
//! `BENCH=name` runs one part. A ratio that misses its bound fails the run.

mod accounts;
mod commands;
mod enforcement;
mod replay;
mod scale;
mod scheduling;

use std::process::ExitCode;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Calls `measure` for sides 0 and 1 in turns, each going first half of the time, and gives the
/// two medians.
pub fn in_turns(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for side in (0..rounds).flat_map(|round| [round % 2, 1 - round % 2]) {
        samples[side].push(measure(side));
    }
    samples.map(median)
}

/// Prints a result, and returns whether it is within its bound.
pub fn report(
    what: &str,
    ratio: f64,
    bound: impl std::ops::RangeBounds<f64> + std::fmt::Debug,
) -> bool {
    let holds = bound.contains(&ratio);
    println!(
        "{what}: {ratio:.3} ({} {bound:?})",
        if holds { "within" } else { "OUTSIDE" }
    );
    holds
}

/// Returns whether all its results are within their bounds.
type Part = fn() -> bool;

fn main() -> ExitCode {
    let parts: [(&str, Part); 13] = [
        ("launch", scheduling::launch),
        ("submit", scheduling::submission),
        ("accounts", accounts::submission),
        ("limits", accounts::limits),
        ("boot", scheduling::controller_start),
        ("replay", replay::compare_ways),
        ("status", commands::status),
        ("usage", commands::usage),
        ("scale", scale::large_clusters),
        ("allocate", enforcement::allocation),
        ("measure", enforcement::measuring),
        ("start", enforcement::process_start),
        ("watch", enforcement::watchdog),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = parts.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark {unknown}; choose from {names:?}");
        return ExitCode::FAILURE;
    }
    let mut outcome = ExitCode::SUCCESS;
    for (name, part) in parts {
        let is_wanted = wanted.is_empty() || wanted.iter().any(|other| other == name);
        if is_wanted && !part() {
            outcome = ExitCode::FAILURE;
        }
    }
    outcome
}
