//! Makes text fit the width of the terminal.

use std::{env, io};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// `COLUMNS`, which `watch` sets, or else the terminal's. A pipe or a file has no limit.
pub fn output_width() -> usize {
    let stated = env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let of_terminal = || {
        Some(
            rustix::termios::tcgetwinsize(io::stdout())
                .ok()?
                .ws_col
                .into(),
        )
    };
    let known = |width: &usize| *width > 0;
    let width = stated.filter(known).or_else(of_terminal);
    width.filter(known).unwrap_or(usize::MAX)
}

/// With dots in place of what does not fit.
fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = "...".len();
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).collect::<String>() + "..."
}

/// Lines with as many of the items as fit, and a space between them.
pub fn fill<'a>(items: impl IntoIterator<Item = &'a str>, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + item.width() <= width => *line += &format!(" {item}"),
            _ => lines.push(cut(item, width)),
        }
    }
    lines
}

#[test]
fn a_line_is_as_wide_as_its_characters_show() {
    let lines = fill(["ab,", "cd,", "模型,", "a", "模型模型模型"], 8);
    assert_eq!(lines, ["ab, cd,", "模型, a", "模型..."]);
}
