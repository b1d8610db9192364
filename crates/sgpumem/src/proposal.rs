//! Prints what `config` and `limits` propose. All but the lines to paste are comments.

use gpu_mem_model::config::edit::Edit;

/// The lines for one file or program.
pub struct Section {
    pub name: &'static str,
    pub lines: Vec<String>,
}

/// A name from a file or a database must not end the comment, or reach the terminal as a command.
fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, "?"))
}

impl Section {
    /// The new lines come first, so that a comment on a present line is about the next line alone.
    pub fn of_edits(name: &'static str, edits: &[Edit]) -> Self {
        let (mut added, mut changed) = (Vec::new(), Vec::new());
        for edit in edits {
            match edit {
                Edit::Add { new, .. } => added.push(new.to_string()),
                Edit::Replace { old, new } => {
                    changed.extend([
                        comment(&format!("in place of {}:", old.span())),
                        new.to_string(),
                    ]);
                }
                Edit::Remove(old) => changed.push(comment(&format!("remove {}", old.span()))),
            }
        }
        added.append(&mut changed);
        Self { name, lines: added }
    }
}

/// With `only`, just the notes and that section's lines.
pub fn print(notes: &[String], sections: &[Section], only: Option<&str>) {
    let mut paragraphs = vec![Vec::from_iter(notes.iter().map(|note| comment(note)))];
    for Section { name, lines } in sections {
        match only {
            Some(only) if only == *name => paragraphs[0].extend_from_slice(lines),
            Some(_) => {}
            None if lines.is_empty() => {
                paragraphs.push(vec![comment(&format!("{name}: nothing to change"))])
            }
            None => paragraphs.push([&[comment(name)], &lines[..]].concat()),
        }
    }
    let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
    let paragraphs: Vec<_> = paragraphs.map(|lines| lines.join("\n") + "\n").collect();
    print!("{}", paragraphs.join("\n"));
}
