//! Carries out the faults' fixes on a copy of the files, and examines that again, until nothing is
//! left to mend. One fault can hide another, and the edits that result have been shown to work.

use std::collections::HashSet;

use super::edit::{self, Edit, is_added};
use super::editor::Editor;
use super::examine::{Examination, Host, examine};
use super::nodes::{NodeIndex, SlurmFiles};
use crate::Error;

/// Each round examines every line, so large files get fewer.
const MOST_LINES_EXAMINED: usize = 200_000;
const MOST_ROUNDS: usize = 300;

#[derive(Debug, Default)]
pub struct Mending {
    /// The faults that show only once others are mended.
    pub hidden_faults: Vec<Error>,
    /// Empty unless they leave the files with no fault.
    pub edits: Vec<Edit>,
}

/// `examination` is that of `files`.
pub fn mend(
    files: &SlurmFiles,
    index: &NodeIndex,
    examination: &Examination,
    wanted: &[String],
    host: &impl Host,
) -> Mending {
    let mut mending = Mending::default();
    let mut known: HashSet<_> = examination
        .faults()
        .map(|(error, _)| error.clone())
        .collect();
    let mut editor = Editor::default();
    let mut next = editor.apply(files, index, examination, host);
    let size = files.slurm.lines.len() + files.gres.lines.len() + index.nodes.len();
    for _ in 0..(MOST_LINES_EXAMINED / size.max(1)).min(MOST_ROUNDS) {
        let Some(copy) = next else { break };
        let Ok(index) = NodeIndex::new(&copy) else {
            break;
        };
        let examination = examine(&copy, &index, wanted, host);
        if !examination.has_faults() {
            mending.edits = edit::between(files, &copy);
            break;
        }
        for (error, _) in examination
            .faults()
            .filter(|(error, _)| known.insert((*error).clone()))
        {
            let mut error = error.clone();
            if let Some(place) = error.place.as_mut().filter(|place| is_added(place)) {
                place.line = None;
            }
            mending.hidden_faults.push(error);
        }
        next = editor.apply(&copy, &index, &examination, host);
    }
    mending
}
