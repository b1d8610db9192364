//! Carries out the faults' fixes on a copy of the files, and examines that again, until nothing is
//! left to mend. One fault can hide another, and the edits that result have been shown to work.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::editor::{Editor, is_added};
use super::examine::{Examination, Host, examine};
use super::file::{ConfigFile, Line};
use super::nodes::{NodeIndex, SlurmFiles};
use crate::Error;

/// Each round examines every line, so large files get fewer.
const MOST_LINES_EXAMINED: usize = 200_000;
const MOST_ROUNDS: usize = 300;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Edit {
    Replace { old: Line, new: Line },
    Remove(Line),
    Add { file: Arc<Path>, new: Line },
}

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
            mending.edits = [
                differences(&files.slurm, &copy.slurm),
                differences(&files.gres, &copy.gres),
            ]
            .concat();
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

fn differences(old: &ConfigFile, new: &ConfigFile) -> Vec<Edit> {
    let by_place: HashMap<_, _> = new.lines.iter().map(|line| (&line.place, line)).collect();
    let mut edits = Vec::new();
    let mut seen = HashSet::new();
    // A file may be included twice.
    for line in old.lines.iter().filter(|line| seen.insert(&line.place)) {
        match by_place.get(&line.place) {
            None => edits.push(Edit::Remove(line.clone())),
            Some(&new) if new != line => edits.push(Edit::Replace {
                old: line.clone(),
                new: new.clone(),
            }),
            Some(_) => {}
        }
    }
    let added = new.lines.iter().filter(|line| is_added(&line.place));
    edits.extend(added.map(|line| Edit::Add {
        file: new.path.clone(),
        new: line.clone(),
    }));
    edits
}
