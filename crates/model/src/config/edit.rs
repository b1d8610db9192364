//! How a copy of the files differs from them, line by line.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::file::{ConfigFile, Line};
use super::nodes::SlurmFiles;
use crate::Place;

/// Lines that are added to a copy are numbered from here, so that later changes can find them.
pub(super) const FIRST_ADDED_LINE: u32 = u32::MAX / 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Edit {
    Replace { old: Line, new: Line },
    Remove(Line),
    Add { file: Arc<Path>, new: Line },
}

pub(super) fn is_added(place: &Place) -> bool {
    place.line >= Some(FIRST_ADDED_LINE)
}

pub(super) fn between(old: &SlurmFiles, new: &SlurmFiles) -> Vec<Edit> {
    [
        differences(&old.slurm, &new.slurm),
        differences(&old.gres, &new.gres),
    ]
    .concat()
}

pub(super) fn differences(old: &ConfigFile, new: &ConfigFile) -> Vec<Edit> {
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
