//! The syntax that slurm.conf, gres.conf and gpu_mem.conf share.

use crate::{Refusal, quoted, refuse};

/// The lines that hold anything, each with the number of its first line in the file:
/// comments are gone, continued lines joined and backslash escapes resolved.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines = Vec::new();
    let mut open: Option<(usize, String)> = None;
    for (number, physical) in (1..).zip(text.lines()) {
        let (_, line) = open.get_or_insert((number, String::new()));
        let mut characters = physical.char_indices();
        let mut continues = false;
        while let Some((at, character)) = characters.next() {
            match character {
                '#' => break,
                '\\' => {
                    // Only spaces and a comment may follow the backslash that continues a line.
                    let rest = &physical[at + 1..];
                    let after_spaces = rest.trim_ascii_start();
                    continues = after_spaces.is_empty()
                        || after_spaces.starts_with('#') && rest != after_spaces;
                    if continues {
                        break;
                    }
                    line.extend(characters.next().map(|(_, escaped)| escaped));
                }
                _ => line.push(character),
            }
        }
        if !continues {
            lines.extend(open.take());
        }
    }
    lines.extend(open);
    lines.retain(|(_, line)| !line.trim_ascii().is_empty());
    lines
}

/// The file that an `Include` line names.
pub fn included_file(line: &str) -> Option<&str> {
    let (word, rest) = line.split_once(|c: char| c.is_ascii_whitespace())?;
    word.eq_ignore_ascii_case("include")
        .then(|| rest.trim_ascii())
}

/// The `Key=Value` pairs of a line. A value may be quoted, and spaces may surround the `=`.
pub fn pairs(line: &str) -> Result<Vec<(&str, &str)>, Refusal> {
    let mut pairs = Vec::new();
    let mut rest = line.trim_ascii();
    while !rest.is_empty() {
        let pair = rest.split_once('=').and_then(|(key, value)| {
            let key = key.trim_end_matches(['+', '-', '*', '/']).trim_ascii_end();
            let is_word = !key.is_empty()
                && key
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
            let value = value.trim_ascii_start();
            let in_quotes = (value
                .strip_prefix('"')
                .and_then(|value| value.split_once('"')))
            .filter(|(_, after)| {
                after.is_empty() || after.starts_with(|c: char| c.is_ascii_whitespace())
            });
            let bare = value
                .split_once(|c: char| c.is_ascii_whitespace())
                .unwrap_or((value, ""));
            (is_word && !value.is_empty()).then_some((key, in_quotes.unwrap_or(bare)))
        });
        let Some((key, (value, after))) = pair else {
            if rest.starts_with('\u{feff}') {
                refuse!("the file starts with a byte order mark; save it as plain UTF-8");
            }
            refuse!(
                "{} is not of the form Key=Value; a value has no spaces unless it is quoted",
                quoted(rest)
            );
        };
        pairs.push((key, value));
        rest = after.trim_ascii_start();
    }
    Ok(pairs)
}
