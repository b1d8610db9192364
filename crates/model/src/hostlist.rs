//! Slurm's ranges of names, such as `n[01-03,7],login` and `/dev/nvidia[0-1]`.

use crate::{Refusal, quoted, refuse};

/// Slurm's own limit on one range.
pub const MOST_NAMES: usize = 64 * 1024;

pub fn expand(list: &str) -> Result<Vec<String>, Refusal> {
    let mut depth = 0usize;
    let outside_brackets = |character: char| {
        depth =
            (depth + usize::from(character == '[')).saturating_sub(usize::from(character == ']'));
        depth == 0 && (character == ',' || character.is_ascii_whitespace())
    };
    let mut names = Vec::new();
    for pattern in list
        .split(outside_brackets)
        .filter(|pattern| !pattern.is_empty())
    {
        names.extend(expand_one(pattern, MOST_NAMES - names.len())?);
    }
    Ok(names)
}

fn expand_one(pattern: &str, room: usize) -> Result<Vec<String>, Refusal> {
    let malformed = || {
        Refusal(format!(
            "{} is not a range of the form name[0-3,5]",
            quoted(pattern)
        ))
    };
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, tail)) = rest.split_once('[') {
        let (ranges, after) = tail.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let ends = low.parse::<usize>().ok().zip(high.parse::<usize>().ok());
            let (first, last) = ends
                .filter(|(first, last)| first <= last && low.len() <= 20)
                .ok_or_else(malformed)?;
            if (last - first)
                .saturating_add(numbers.len() + 1)
                .saturating_mul(names.len())
                > room
            {
                refuse!(
                    "{} has more than {MOST_NAMES} names; split it",
                    quoted(pattern)
                );
            }
            numbers.extend(
                (first..=last).map(|number| format!("{number:0width$}", width = low.len())),
            );
        }
        names = names
            .iter()
            .flat_map(|name| {
                numbers
                    .iter()
                    .map(move |number| format!("{name}{prefix}{number}"))
            })
            .collect();
        rest = after;
    }
    if rest.contains(']') {
        return Err(malformed());
    }
    if room == 0 {
        refuse!("the list has more than {MOST_NAMES} names; split it");
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Numbers such as `0-17,36-53`.
pub fn numbers(ranges: &str) -> Option<Vec<usize>> {
    let names = expand(&format!("[{}]", ranges.trim_matches(['[', ']']))).ok()?;
    names.iter().map(|name| name.parse().ok()).collect()
}
