//! Slurm's ranges of names, such as `n[01-03,7],login` and `/dev/nvidia[0-1]`.

use std::ops::RangeInclusive;

use crate::{Error, Result, error, quoted, refuse};

/// Slurm's own limit on one range.
pub const MOST_NAMES: usize = 64 * 1024;
/// In bytes.
pub const LONGEST_NAME: usize = 512;

/// One `7` or `01-03`.
struct Span {
    numbers: RangeInclusive<usize>,
    /// The digits to which its numbers are padded.
    width: usize,
}

/// One `r[1-2]n[01-03,7]x`, measured without being expanded.
struct Pattern<'a> {
    /// Each pair of brackets, with the text before it.
    parts: Vec<(&'a str, Vec<Span>)>,
    suffix: &'a str,
    names: usize,
}

impl Span {
    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let numbers = low.parse().ok()?..=high.parse().ok()?;
        let width = low.len();
        (!numbers.is_empty() && width <= 20).then_some(Self { numbers, width })
    }

    fn len(&self) -> usize {
        (self.numbers.end() - self.numbers.start()).saturating_add(1)
    }
}

fn too_many(text: &str) -> Error {
    let text = quoted(text);
    error!(
        TooLarge,
        "{text} has more than {MOST_NAMES} names", "split it"
    )
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let malformed = || {
            let text = quoted(text);
            error!(Syntax, "{text} is not a range", "write it as name[0-3,5]")
        };
        let (mut parts, mut rest) = (Vec::new(), text);
        let (mut names, mut length) = (1usize, 0);
        while let Some((prefix, tail)) = rest.split_once('[') {
            let (inside, after) = tail.split_once(']').ok_or_else(malformed)?;
            let (mut spans, mut numbers) = (Vec::new(), 0usize);
            for span in inside.split(',') {
                let span = Span::parse(span).ok_or_else(malformed)?;
                numbers = numbers.saturating_add(span.len());
                if numbers.saturating_mul(names) > MOST_NAMES {
                    return Err(too_many(text));
                }
                spans.push(span);
            }
            names *= numbers;
            length += prefix.len() + spans.iter().map(|span| span.width).max().unwrap_or(0);
            parts.push((prefix, spans));
            rest = after;
            if length > LONGEST_NAME {
                break;
            }
        }
        if length + rest.len() > LONGEST_NAME {
            let text = quoted(text);
            refuse!(
                TooLarge,
                "{text} is longer than {LONGEST_NAME} bytes",
                "use a shorter name"
            );
        }
        if rest.contains(']') {
            return Err(malformed());
        }
        Ok(Self {
            parts,
            suffix: rest,
            names,
        })
    }

    fn expand(&self) -> impl Iterator<Item = String> {
        let mut names = vec![String::new()];
        for (prefix, spans) in &self.parts {
            let mut longer = Vec::new();
            for name in &names {
                for Span { numbers, width } in spans {
                    let numbers = numbers.clone();
                    longer.extend(numbers.map(|number| format!("{name}{prefix}{number:0width$}")));
                }
            }
            names = longer;
        }
        names.into_iter().map(|name| name + self.suffix)
    }
}

fn patterns(list: &str) -> Result<Vec<Pattern<'_>>> {
    let mut in_brackets = false;
    let ends_pattern = |character: char| {
        match character {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ => {}
        }
        !in_brackets && (character == ',' || character.is_ascii_whitespace())
    };
    let (mut patterns, mut names) = (Vec::new(), 0);
    for text in list.split(ends_pattern).filter(|text| !text.is_empty()) {
        let pattern = Pattern::parse(text)?;
        names += pattern.names;
        if names > MOST_NAMES {
            return Err(too_many(list));
        }
        patterns.push(pattern);
    }
    Ok(patterns)
}

pub fn expand(list: &str) -> Result<Vec<String>> {
    Ok(patterns(list)?.iter().flat_map(Pattern::expand).collect())
}

/// The number of names that [`expand`] would give, in the time that it takes to read the list.
pub fn count(list: &str) -> Result<usize> {
    Ok(patterns(list)?.iter().map(|pattern| pattern.names).sum())
}

/// The ranges in a list of numbers such as `0-17,36-53`.
pub fn ranges(list: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let spans = list.trim_matches(['[', ']']).split(',');
    spans.map(|span| Some(Span::parse(span)?.numbers)).collect()
}

/// Each number in such a list.
pub fn numbers(list: &str) -> Option<Vec<usize>> {
    let all = ranges(list)?.into_iter().flatten();
    let numbers: Vec<_> = all.take(MOST_NAMES + 1).collect();
    (numbers.len() <= MOST_NAMES).then_some(numbers)
}
