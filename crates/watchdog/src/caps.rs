//! Confirms that the kernel's caps apply: a driver can accept a limit, and count nothing against it.

use std::collections::BTreeSet;

use gpu_mem_limits::kernel_cap::inspect::Inspection;

use crate::holdings::{Listed, processes_of};

/// Less than this may be only the driver's own buffers, which a cap need not count.
const ENOUGH_TO_TELL: u64 = 64 << 20;

/// A job, and one of its cards.
type Key = (u32, Option<String>);

#[derive(Debug, PartialEq, Eq)]
pub enum News {
    /// The cap has counted the job's memory.
    Confirmed,
    Fault(String),
}

/// A fault must be seen twice in a row, as a step may be starting, and the two counts are not of one moment.
#[derive(Default)]
pub struct CapJudge {
    suspected: BTreeSet<Key>,
    faulty: BTreeSet<Key>,
    confirmed: BTreeSet<Key>,
}

/// `Ok(false)` while the job holds too little to tell.
fn applies(cap: &Inspection, listed: &[Listed]) -> Result<bool, String> {
    let counts = cap.counts.clone()?;
    let on_card = processes_of(cap.job, listed).filter(|one| cap.uuid.as_ref() == Some(&one.uuid));
    let held = counts.held + on_card.map(|one| one.bytes).sum::<u64>();
    match (held >= ENOUGH_TO_TELL, counts.charged) {
        (true, 0) => Err(format!(
            "the driver has accepted it and does not apply it: the job holds {} MiB, and none is counted against it",
            held >> 20
        )),
        (is_enough, _) => Ok(is_enough),
    }
}

impl CapJudge {
    /// What is new since the last look, by job.
    pub fn judge(&mut self, caps: &[Inspection], listed: &[Listed]) -> Vec<(u32, News)> {
        let before = std::mem::take(self);
        let mut news = Vec::new();
        for cap in caps {
            let key = (cap.job, cap.uuid.clone());
            match applies(cap, listed) {
                Err(cause) if before.suspected.contains(&key) => {
                    if !before.faulty.contains(&key) {
                        news.push((cap.job, News::Fault(cause)));
                    }
                    self.suspected.insert(key.clone());
                    self.faulty.insert(key);
                }
                Err(_) => _ = self.suspected.insert(key),
                Ok(_) if before.confirmed.contains(&key) => _ = self.confirmed.insert(key),
                Ok(true) => {
                    news.push((cap.job, News::Confirmed));
                    self.confirmed.insert(key);
                }
                Ok(false) => {}
            }
        }
        news
    }

    pub fn sees_a_fault(&self) -> bool {
        !self.faulty.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use gpu_mem_limits::kernel_cap::inspect::Counts;

    use super::*;
    use crate::examples::in_job;

    /// Each look is the MiB that the job holds, and those that are charged. It gives a letter for each.
    fn news_of(looks: &[(u64, u64)]) -> String {
        let mut judge = CapJudge::default();
        let look = |&(held, charged): &(u64, u64)| {
            let cap = Inspection {
                job: 7,
                uuid: Some("A".into()),
                counts: Ok(Counts {
                    charged: charged << 20,
                    held: 0,
                }),
            };
            let listed = [
                in_job(7, "A", held),
                in_job(7, "B", 900),
                in_job(8, "A", 900),
            ];
            match judge.judge(&[cap], &listed)[..] {
                [(7, News::Confirmed)] => 'c',
                [(7, News::Fault(_))] => 'f',
                _ => '-',
            }
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn a_cap_is_confirmed_once_and_faulted_only_at_the_second_look() {
        assert_eq!(news_of(&[(0, 0), (500, 480), (0, 0), (900, 880)]), "-c--");
        assert_eq!(news_of(&[(500, 0), (500, 0), (500, 0), (500, 500)]), "-f-c");
        assert_eq!(
            news_of(&[(500, 0), (0, 0), (500, 0), (10, 0), (10, 0)]),
            "-----"
        );
    }
}
