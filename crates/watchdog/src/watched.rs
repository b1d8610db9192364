//! What the watchdog remembers of a job from one round to the next.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use gpu_mem_state::grant::Grant;

use crate::holdings::{Listed, holdings};

/// This much time within its share takes one second off a job's time over it.
const TIME_TO_EARN_A_SECOND: u32 = 100;
/// How much longer than the grace period a guarded job's short excesses must add up to. They come
/// about by themselves, as when a context is made, found too large and undone.
const GUARDED_BURSTS: Duration = Duration::from_secs(30);
/// A job may lose processes this often within [`STRIKES_LAST`]. The next time, it is cancelled.
const MOST_STRIKES: usize = 2;
const STRIKES_LAST: Duration = Duration::from_secs(600);

/// A job that has, or has had, processes on a GPU. One with no share has a grant of no cards.
#[derive(Default)]
pub struct WatchedJob {
    pub grant: Grant,
    /// It has been told to end, so what it still has over its share is killed.
    pub is_cancelled: bool,
    /// The last round listed none of its processes.
    pub is_away: bool,
    /// As of the last round in which its cards answered.
    excess: Option<Excess>,
    /// Over all its excesses, less what it has earned back.
    time_over: Duration,
    last_update: Option<Instant>,
    /// When it has lost processes.
    strikes: Vec<Instant>,
    /// Each process's bytes when the job was last within its share, by pid.
    bytes_when_within: HashMap<u32, u64>,
    /// What the last round saw, for each card of the grant.
    last_round: Vec<Seen>,
}

struct Excess {
    since: Instant,
    /// The cards on which the job holds more than its share.
    cards: Vec<String>,
    is_guarded: bool,
}

/// What one round knows of a job.
pub struct Observation<'a> {
    pub now: Instant,
    /// The job's processes.
    pub listed: &'a [Listed],
    /// Whether the driver answered for the card with this UUID.
    pub has_answered: &'a dyn Fn(&str) -> bool,
    /// Whether all of the job's CUDA processes run under the guard.
    pub is_guarded: &'a dyn Fn() -> bool,
    /// What the job's guards count on a card of the grant.
    pub counted: &'a dyn Fn(usize) -> u64,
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

fn bytes_by_pid(listed: &[Listed]) -> HashMap<u32, u64> {
    let mut bytes = HashMap::new();
    for Listed { process, .. } in listed {
        *bytes.entry(process.pid).or_default() += process.bytes;
    }
    bytes
}

impl WatchedJob {
    /// How long it has been over a share, if it is now, and has been for `grace`.
    pub fn past_grace(&self, grace: Duration) -> Option<Duration> {
        let excess = self.excess.as_ref()?;
        let unbroken = self.last_update? - excess.since;
        let allowance = if excess.is_guarded {
            GUARDED_BURSTS
        } else {
            Duration::ZERO
        };
        (unbroken >= grace || self.time_over >= grace + allowance).then_some(unbroken)
    }

    pub fn has_strikes_left(&self) -> bool {
        self.strikes.len() < MOST_STRIKES
    }

    pub fn strike(&mut self, now: Instant) {
        self.strikes.push(now);
    }

    /// Whether nothing is held against it, so that it can be forgotten while it has no processes.
    pub fn is_clean(&self) -> bool {
        self.excess.is_none() && self.time_over.is_zero() && self.strikes.is_empty()
    }

    /// The job's processes, first those that have grown most since it was within its share.
    pub fn by_growth(&self, listed: &[Listed]) -> Vec<u32> {
        let mut processes: Vec<_> = bytes_by_pid(listed).into_iter().collect();
        processes.sort_by_key(|&(pid, bytes)| {
            let before = self.bytes_when_within.get(&pid).copied().unwrap_or(0);
            Reverse((bytes.saturating_sub(before), bytes, pid))
        });
        processes.into_iter().map(|(pid, _)| pid).collect()
    }

    /// The job is taken to have stayed as it was last seen.
    fn pass_time(&mut self, now: Instant, grace: Duration) {
        let passed = now - self.last_update.replace(now).unwrap_or(now);
        self.time_over = match self.excess {
            Some(_) => (self.time_over + passed).min(grace + GUARDED_BURSTS),
            None => self
                .time_over
                .saturating_sub(passed / TIME_TO_EARN_A_SECOND),
        };
        self.strikes.retain(|&at| now - at < STRIKES_LAST);
    }

    /// Takes in one round, and returns what the ledgers must be told.
    pub fn update(&mut self, seen: &Observation, grace: Duration) -> Vec<LedgerNote> {
        self.pass_time(seen.now, grace);
        let holdings = holdings(&self.grant, seen.listed);
        let over = holdings.iter().filter(|held| held.used > held.share);
        let cards: Vec<_> = over
            .filter_map(|held| held.uuid.map(String::from))
            .collect();
        let is_unknown =
            |excess: &Excess| !excess.cards.iter().all(|card| (seen.has_answered)(card));
        if cards.is_empty() && self.excess.as_ref().is_some_and(is_unknown) {
            return Vec::new();
        }
        if cards.is_empty() {
            self.excess = None;
            self.bytes_when_within = bytes_by_pid(seen.listed);
        } else {
            self.excess = Some(Excess {
                since: self.excess.as_ref().map_or(seen.now, |excess| excess.since),
                cards,
                is_guarded: (seen.is_guarded)(),
            });
        }
        // What an unguarded process takes must not get the job's other processes refused.
        let is_guarded = self.excess.as_ref().is_some_and(|excess| excess.is_guarded);
        self.last_round
            .resize(self.grant.cards.len(), Seen::default());
        let mut notes = Vec::new();
        for (card, (last, held)) in self.last_round.iter_mut().zip(holdings).enumerate() {
            let (used, is_over_here) = (held.used, held.used > held.share);
            let uncounted = if is_over_here && is_guarded {
                used.saturating_sub((seen.counted)(card))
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

    const GRACE: Duration = Duration::from_secs(2);

    /// A job with 1,000 MiB of card A and 500 of B, which is seen once a second.
    struct Rounds {
        job: WatchedJob,
        now: Instant,
        is_guarded: bool,
    }

    impl Rounds {
        fn new(is_guarded: bool) -> Self {
            let job = WatchedJob {
                grant: grant(7, &[("A", 1000), ("B", 500)]),
                ..WatchedJob::default()
            };
            Self {
                job,
                now: Instant::now(),
                is_guarded,
            }
        }

        /// With `None`, the driver fails.
        fn see(&mut self, listed: Option<&[Listed]>) -> Vec<LedgerNote> {
            self.now += Duration::from_secs(1);
            let seen = Observation {
                now: self.now,
                listed: listed.unwrap_or_default(),
                has_answered: &|_| listed.is_some(),
                is_guarded: &|| self.is_guarded,
                counted: &|card| [100, 450][card] << 20,
            };
            self.job.update(&seen, GRACE)
        }

        /// Each letter is a round: `o` over, `-` within, `?` failed. It gives the first past the grace period.
        fn first_past_grace(&mut self, rounds: &str) -> Option<usize> {
            rounds.chars().position(|round| {
                let listed = [in_job(7, "B", if round == 'o' { 501 } else { 500 })];
                self.see((round != '?').then_some(&listed));
                round != '?' && self.job.past_grace(GRACE).is_some()
            })
        }
    }

    #[test]
    fn time_over_adds_up_across_bursts_and_failed_rounds() {
        let rare_bursts = format!("o{}", "-".repeat(100)).repeat(20);
        for (rounds, expected) in [
            ("--ooo", Some(4)),
            ("oo-oo-oo", Some(4)),
            ("o-o-o-o-o", Some(6)),
            ("o??o", Some(3)),
            ("-??o", None),
            (&rare_bursts, None),
        ] {
            assert_eq!(
                Rounds::new(false).first_past_grace(rounds),
                expected,
                "{rounds}"
            );
        }
    }

    #[test]
    fn a_guarded_job_is_forgiven_short_excesses_for_longer() {
        assert_eq!(Rounds::new(true).first_past_grace("-o?o"), Some(3));
        assert_eq!(
            Rounds::new(true).first_past_grace(&"oo-".repeat(20)),
            Some(49)
        );
    }

    #[test]
    fn strikes_run_out_and_are_forgotten() {
        let mut rounds = Rounds::new(false);
        for _ in 0..2 {
            assert!(rounds.job.has_strikes_left());
            rounds.job.strike(rounds.now);
        }
        rounds.first_past_grace(&"-".repeat(599));
        assert!(!rounds.job.has_strikes_left());
        rounds.first_past_grace("-");
        assert!(rounds.job.is_clean());
    }

    #[test]
    fn the_process_that_has_grown_is_suspected_before_a_larger_one() {
        let mut rounds = Rounds::new(false);
        rounds.see(Some(&[in_job(7, "A", 900)]));
        let listed = [in_job(7, "A", 900), in_job(7, "A", 300)];
        rounds.see(Some(&listed));
        assert_eq!(rounds.job.by_growth(&listed), [300, 900]);
    }

    fn notes(rounds: &mut Rounds, on_b: u64) -> Vec<(usize, u64, u64)> {
        let notes = rounds.see(Some(&[in_job(7, "A", 100), in_job(7, "B", on_b)]));
        let in_mib = |note: &LedgerNote| (note.card, note.used >> 20, note.uncounted >> 20);
        notes.iter().map(in_mib).collect()
    }

    #[test]
    fn a_cards_ledger_hears_of_changes_and_of_growth_that_lasts_two_rounds() {
        let rounds = &mut Rounds::new(true);
        assert_eq!(notes(rounds, 480), [(0, 100, 0), (1, 480, 0)]);
        assert_eq!(notes(rounds, 480), []);
        assert_eq!(notes(rounds, 700), [(1, 700, 0)]);
        assert_eq!(notes(rounds, 700), [(1, 700, 250)]);
        assert_eq!(notes(rounds, 500), [(1, 500, 0)]);
    }

    #[test]
    fn an_unguarded_processs_excess_is_not_charged_to_the_guards() {
        let rounds = &mut Rounds::new(false);
        notes(rounds, 700);
        assert_eq!(notes(rounds, 700), [(1, 700, 0)]);
    }
}
