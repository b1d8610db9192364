//! The syntax that slurm.conf, gres.conf and gpu_mem.conf share.

use std::ops::RangeInclusive;

use crate::{Result, quoted, refuse};

/// The lines that hold anything, each with the numbers of its lines in the file: comments are
/// gone, continued lines joined and backslash escapes resolved.
pub fn logical_lines(text: &str) -> impl Iterator<Item = (RangeInclusive<u32>, String)> {
    let mut physical_lines = (1..).zip(text.lines());
    let lines = std::iter::from_fn(move || {
        let (first, mut physical) = physical_lines.next()?;
        let (mut last, mut line) = (first, String::new());
        while append_continues(&mut line, physical) {
            let Some(next) = physical_lines.next() else {
                break;
            };
            (last, physical) = next;
        }
        Some((first..=last, line))
    });
    lines.filter(|(_, line)| !line.trim_ascii().is_empty())
}

/// Appends one line of the file, and returns whether the next one continues it.
fn append_continues(line: &mut String, physical: &str) -> bool {
    let mut rest = physical;
    while let Some(at) = rest.find(['#', '\\']) {
        line.push_str(&rest[..at]);
        let Some(after) = rest[at..].strip_prefix('\\') else {
            return false;
        };
        // Only spaces and a comment may follow the backslash that continues a line.
        let after_spaces = after.trim_ascii_start();
        if after_spaces.is_empty() || after_spaces.starts_with('#') && after != after_spaces {
            return true;
        }
        let mut characters = after.chars();
        line.extend(characters.next());
        rest = characters.as_str();
    }
    line.push_str(rest);
    false
}

/// The file that an `Include` line names.
pub fn included_file(line: &str) -> Option<&str> {
    let (word, rest) = line.split_once(is_space)?;
    word.eq_ignore_ascii_case("include")
        .then(|| rest.trim_ascii())
}

fn is_space(character: char) -> bool {
    character.is_ascii_whitespace()
}

/// The first `Key=Value` of a text, and what follows it.
fn first_pair(text: &str) -> Option<(&str, &str, &str)> {
    let (key, value) = text.split_once('=')?;
    // Slurm also takes operators such as `+=`.
    let key = key.trim_end_matches(['+', '-', '*', '/']).trim_ascii_end();
    let value = value.trim_ascii_start();
    let is_in_key = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    if key.is_empty() || !key.chars().all(is_in_key) || value.is_empty() {
        return None;
    }
    let in_quotes = value
        .strip_prefix('"')
        .and_then(|value| value.split_once('"'));
    let (value, after) = match in_quotes {
        Some((value, after)) if after.is_empty() || after.starts_with(is_space) => (value, after),
        _ => value.split_once(is_space).unwrap_or((value, "")),
    };
    Some((key, value, after.trim_ascii_start()))
}

/// The `Key=Value` pairs of a line. A value may be quoted, and spaces may surround the `=`.
pub fn pairs(line: &str) -> Result<Vec<(&str, &str)>> {
    const MOST_PAIRS: usize = 1000;
    let (mut pairs, mut rest) = (Vec::new(), line.trim_ascii());
    while let Some((key, value, after)) = first_pair(rest) {
        if pairs.len() == MOST_PAIRS {
            refuse!(
                TooLarge,
                "the line has more than {MOST_PAIRS} keys",
                "split it"
            );
        }
        pairs.push((key, value));
        rest = after;
    }
    if rest.starts_with('\u{feff}') {
        refuse!(
            Syntax,
            "the file starts with a byte order mark",
            "save it as plain UTF-8"
        );
    }
    if !rest.is_empty() {
        let rest = quoted(rest);
        refuse!(
            Syntax,
            "{rest} is not of the form Key=Value",
            "write it so; a value has no spaces unless it is quoted"
        );
    }
    Ok(pairs)
}

/// The items of a list that is separated by commas.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

pub fn has_item(list: &str, wanted: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(wanted))
}
