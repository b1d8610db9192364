//! The period that `--since` and `--until` give.

use std::time::{SystemTime, UNIX_EPOCH};

use gpu_mem_model::{error, quoted};
use serde::Serialize;

use crate::outcome::Outcome;
use crate::slurm::time::parse_past;

/// Its ends are seconds since 1970, and neither is in the future.
#[derive(Serialize)]
pub struct Period {
    since: u64,
    until: u64,
    /// The same, as they were typed.
    #[serde(skip)]
    pub texts: [String; 2],
}

fn parse(text: &str) -> Outcome<u64> {
    let shown = quoted(text);
    Ok(parse_past(text)?.ok_or_else(|| {
        error!(
            Request,
            "{shown} is not a time", "give one such as 2027-01-31, 2027-01-31T08:00 or now-7days"
        )
    })?)
}

impl Period {
    pub fn new(texts: [String; 2]) -> Outcome<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let (since, until) = (parse(&texts[0])?, parse(&texts[1])?.min(now));
        if since >= until {
            Err(error!(
                Request,
                "the period is empty", "give --since a time that is past, and before --until"
            ))?;
        }
        Ok(Self {
            since,
            until,
            texts,
        })
    }

    /// The part of a run that lies in the period. One that goes on has no `end`.
    pub fn hours_of(&self, start: u64, end: Option<u64>) -> f64 {
        let end = end.map_or(self.until, |end| end.min(self.until));
        end.saturating_sub(start.max(self.since)) as f64 / 3600.0
    }
}

#[test]
fn a_run_counts_only_inside_the_period() {
    let period = Period {
        since: 3600,
        until: 3 * 3600,
        texts: Default::default(),
    };
    let runs = [
        (0, Some(5400)),
        (5400, Some(9000)),
        (9000, None),
        (0, Some(99999)),
        (0, Some(60)),
    ];
    assert_eq!(
        runs.map(|(start, end)| period.hours_of(start, end)),
        [0.5, 1.0, 0.5, 2.0, 0.0]
    );
}
