//! No module may depend on itself by way of others.

use std::collections::{BTreeSet, VecDeque};

use crate::modules::{Crate, ModulePath};
use crate::resolve::{self, Dependency};

/// At least one cycle of each group of modules that depend on each other.
pub fn find(source: &Crate) -> Vec<String> {
    let dependencies = resolve::dependencies(source);
    let cycles = source
        .modules
        .keys()
        .filter_map(|start| shortest_cycle(start, &dependencies));
    cycles.map(|cycle| describe(&cycle)).collect()
}

/// Passes only through modules that sort after `start`, so that no cycle is found twice.
fn shortest_cycle<'a>(
    start: &ModulePath,
    dependencies: &'a [Dependency<'a>],
) -> Option<Vec<&'a Dependency<'a>>> {
    let mut reached = BTreeSet::new();
    let mut routes = VecDeque::from([(start, Vec::new())]);
    while let Some((module, route)) = routes.pop_front() {
        for step in dependencies.iter().filter(|step| step.from == module) {
            let longer = || [&route[..], &[step]].concat();
            if step.on == *start {
                return Some(longer());
            }
            if step.on > *start && reached.insert(&step.on) {
                routes.push_back((&step.on, longer()));
            }
        }
    }
    None
}

fn describe(cycle: &[&Dependency]) -> String {
    let mut text = "import cycle; move what these modules share into one below them:".to_owned();
    for step in cycle {
        let used = [&["crate".to_owned()], &step.on[..]].concat().join("::");
        text += &format!("\n  {}: uses {used}", step.place);
    }
    text
}
