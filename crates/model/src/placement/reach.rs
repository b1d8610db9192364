//! Which nodes a job can use, by the options that name or describe them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{hostlist, quoted};

/// A job's options, as text. `None` for one that is not given.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeOptions {
    pub partitions: Option<String>,
    pub constraint: Option<String>,
    pub nodelist: Option<String>,
    pub exclude: Option<String>,
    pub reservation: Option<String>,
}

/// The part of those that needs no table of partitions or reservations. It admits a node wherever
/// Slurm might, so that nothing is refused that could run.
#[derive(Debug, Clone, Default)]
pub struct NodeFilter {
    constraint: Option<String>,
    excluded: BTreeSet<String>,
    listed: BTreeSet<String>,
    /// Whether the job has no node beside those listed.
    is_list_complete: bool,
    /// Otherwise Slurm chooses among them.
    needs_all_listed: bool,
}

impl NodeFilter {
    /// `nodes` is the least and the most that the job asks for. Slurm has its own message for a malformed list.
    pub fn new(options: &NodeOptions, nodes: (Option<u64>, Option<u64>)) -> Self {
        let names = |list: &Option<String>| {
            let names = list.as_deref().and_then(|list| hostlist::expand(list).ok());
            BTreeSet::from_iter(names.unwrap_or_default())
        };
        let listed = names(&options.nodelist);
        let count = listed.len() as u64;
        Self {
            // With a count, as in `a*2`, the job's other nodes need no feature at all.
            constraint: options.constraint.clone().filter(|all| !all.contains('*')),
            excluded: names(&options.exclude),
            is_list_complete: count > 0 && nodes.1.is_some_and(|most| most <= count),
            needs_all_listed: nodes.0.is_none_or(|least| least >= count),
            listed,
        }
    }

    pub fn admits(&self, name: &str, features: &str) -> bool {
        let has = |wanted: &str| features.split(',').any(|own| own == wanted);
        !self.excluded.contains(name)
            && (!self.is_list_complete || self.listed.contains(name))
            && (self.constraint.as_deref()).is_none_or(|all| satisfies(all, has))
    }

    /// The nodes that the job must have.
    pub fn required(&self) -> Option<&BTreeSet<String>> {
        Some(&self.listed).filter(|listed| self.needs_all_listed && !listed.is_empty())
    }
}

/// As Slurm does, this goes from left to right, and `&` binds no tighter than `|`.
fn satisfies(constraint: &str, has: impl Fn(&str) -> bool) -> bool {
    // The value so far, and whether the next one is an alternative to it.
    const START: (bool, bool) = (true, false);
    let join = |(so_far, is_or), next| {
        if is_or {
            so_far || next
        } else {
            so_far && next
        }
    };
    let (mut state, mut outer) = (START, Vec::new());
    let is_sign = |c| "&,|()[]".contains(c);
    for piece in constraint.split_inclusive(is_sign) {
        let feature = piece.trim_end_matches(is_sign).trim();
        if !feature.is_empty() {
            state.0 = join(state, has(feature));
        }
        match piece.chars().next_back() {
            Some('|') => state.1 = true,
            Some('&' | ',') => state.1 = false,
            Some('(' | '[') => outer.push(std::mem::replace(&mut state, START)),
            Some(')' | ']') => state = (join(outer.pop().unwrap_or(START), state.0), false),
            _ => {}
        }
    }
    state.0
}

impl NodeOptions {
    /// An empty value is how Slurm clears an option.
    pub fn without_empty(self) -> Self {
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        Self {
            partitions: given(self.partitions),
            constraint: given(self.constraint),
            nodelist: given(self.nodelist),
            exclude: given(self.exclude),
            reservation: given(self.reservation),
        }
    }

    /// Completes "no node ...". `partitions_in_words` is such as "in the default partition".
    pub fn describe(&self, partitions_in_words: String) -> String {
        let named = [
            ("--reservation", &self.reservation),
            ("--constraint", &self.constraint),
            ("--nodelist", &self.nodelist),
            ("--exclude", &self.exclude),
        ];
        let given = named
            .into_iter()
            .filter_map(|(option, value)| Some(format!("{option}={}", quoted(value.as_deref()?))));
        match given.collect::<Vec<_>>().join(" ") {
            none if none.is_empty() => partitions_in_words,
            options => format!("{partitions_in_words} under {options}"),
        }
    }
}
