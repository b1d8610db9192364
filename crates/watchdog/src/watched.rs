//! What the watchdog remembers of a job from one round to the next.

use std::time::{Duration, Instant};

use gpu_mem_state::grant::Grant;

use crate::holdings::{Listed, holdings};

/// A job that has processes on a GPU.
pub struct WatchedJob {
    pub grant: Grant,
    /// It has been told to end, so any process that it still has is killed.
    pub is_stopped: bool,
    /// Since when it has held more on some card than its share there.
    over_since: Option<Instant>,
    /// What the last round saw, for each card of the grant.
    last_round: Vec<Seen>,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
struct Seen {
    used: u64,
    /// While the job is over its share: what it uses beyond its guards' count.
    uncounted: u64,
}

/// What to write in one of the job's ledgers, in bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct LedgerNote {
    /// A position in the grant.
    pub card: usize,
    pub used: u64,
    /// The guards add this to their count, so that all of the job's processes are refused more.
    pub uncounted: u64,
}

impl WatchedJob {
    pub fn new(grant: Grant, is_stopped: bool) -> Self {
        Self {
            grant,
            is_stopped,
            over_since: None,
            last_round: Vec::new(),
        }
    }

    /// How long it has been over a share without a break, if it is.
    pub fn over_for(&self, now: Instant) -> Option<Duration> {
        Some(now - self.over_since?)
    }

    /// Takes in one round's list, and returns what the ledgers must be told. `guarded` gives what
    /// the job's guards count on a card of the grant.
    pub fn update(
        &mut self,
        listed: &[Listed],
        now: Instant,
        guarded: impl Fn(usize) -> u64,
    ) -> Vec<LedgerNote> {
        let holdings = holdings(&self.grant, listed);
        let is_over = holdings.iter().any(|held| held.used > held.share);
        self.over_since = is_over.then(|| self.over_since.unwrap_or(now));
        self.last_round
            .resize(self.grant.cards.len(), Seen::default());
        let mut notes = Vec::new();
        for (card, (last, held)) in self.last_round.iter_mut().zip(holdings).enumerate() {
            let (used, is_over_here) = (held.used, held.used > held.share);
            let uncounted = if is_over_here {
                used.saturating_sub(guarded(card))
            } else {
                0
            };
            // A guard clears `uncounted` when a process dies, so while it is over it is told each round.
            if is_over_here || used != last.used {
                notes.push(LedgerNote {
                    card,
                    used,
                    // A free between NVML's list and the ledger's sum inflates one round's figure, but not two.
                    uncounted: uncounted.min(last.uncounted),
                });
            }
            *last = Seen { used, uncounted };
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{grant, in_job};

    fn on_two_cards() -> WatchedJob {
        WatchedJob::new(grant(7, &[("A", 1000), ("B", 500)]), false)
    }

    #[test]
    fn the_grace_period_starts_again_after_a_round_within_the_share() {
        let (mut job, start) = (on_two_cards(), Instant::now());
        let mut seconds_over = |second, uuid, mib| {
            let now = start + Duration::from_secs(second);
            job.update(&[in_job(7, uuid, mib)], now, |_| 0);
            job.over_for(now).map(|time| time.as_secs())
        };
        assert_eq!(seconds_over(0, "B", 501), Some(0));
        assert_eq!(seconds_over(1, "B", 501), Some(1));
        assert_eq!(seconds_over(2, "A", 1000), None);
        assert_eq!(seconds_over(3, "C", 1), Some(0));
        assert_eq!(seconds_over(4, "A", 1001), Some(1));
    }

    #[test]
    fn a_cards_ledger_hears_of_changes_and_of_growth_that_lasts_two_rounds() {
        let mut job = on_two_cards();
        let mut notes = |on_b| {
            let listed = [in_job(7, "A", 100), in_job(7, "B", on_b)];
            let notes = job.update(&listed, Instant::now(), |card| [100, 450][card] << 20);
            let in_mib = |note: &LedgerNote| (note.card, note.used >> 20, note.uncounted >> 20);
            notes.iter().map(in_mib).collect::<Vec<_>>()
        };
        assert_eq!(notes(480), [(0, 100, 0), (1, 480, 0)]);
        assert_eq!(notes(480), []);
        assert_eq!(notes(700), [(1, 700, 0)]);
        assert_eq!(notes(700), [(1, 700, 250)]);
        assert_eq!(notes(500), [(1, 500, 0)]);
    }
}
