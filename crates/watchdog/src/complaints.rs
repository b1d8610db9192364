//! Logs a lasting trouble once, and again only if it goes away and comes back.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Complaints {
    last_round: BTreeSet<String>,
    this_round: BTreeSet<String>,
}

impl Complaints {
    pub fn add(&mut self, complaint: impl ToString) {
        self.this_round.insert(complaint.to_string());
    }

    pub fn extend(&mut self, complaints: impl IntoIterator<Item = String>) {
        self.this_round.extend(complaints);
    }

    /// Logs what the round before did not have.
    pub fn end_round(&mut self) {
        for complaint in self.this_round.difference(&self.last_round) {
            eprintln!("{complaint}");
        }
        self.last_round = std::mem::take(&mut self.this_round);
    }
}
