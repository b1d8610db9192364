//! What `usage` shows of single jobs. `--json` prints it as it is.

use gpu_mem_model::report::totals::Kind;
use gpu_mem_model::report::usage::request_for;
use gpu_mem_model::report::whole_gpus;
use serde::Serialize;

use super::readings::{Reading, unless_zero};
use crate::status::or_unknown;

#[derive(Serialize)]
pub struct Report {
    pub jobs: Vec<JobReport>,
}

#[derive(Serialize)]
pub struct JobReport {
    pub job: u32,
    pub kind: Kind,
    pub is_running: bool,
    /// One request serves all of a job's cards and nodes, so it is for the neediest.
    pub suggested_mib: Option<u64>,
    /// A finished job has one, for its neediest card.
    pub cards: Vec<CardReport>,
}

#[derive(Serialize)]
pub struct CardReport {
    pub node: Option<String>,
    /// As the job numbers it, if the job has several on the node.
    pub card: Option<usize>,
    /// For a whole GPU, its pool.
    pub request_mib: Option<u64>,
    pub now_mib: Option<u64>,
    pub peak_mib: Option<u64>,
    /// What a refused request would have made of its use.
    pub needed_mib: Option<u64>,
}

impl CardReport {
    /// `node` is `None` for a job that has ended.
    pub fn new(node: Option<&str>, card: Option<usize>, reading: &Reading) -> Self {
        let peak_mib = unless_zero(reading.figures.peak);
        Self {
            node: node.map(String::from),
            card,
            request_mib: reading.share,
            now_mib: node.and(peak_mib).and(Some(reading.now)),
            peak_mib,
            needed_mib: unless_zero(reading.figures.needed),
        }
    }
}

/// The share that would do for all of these cards.
pub fn suggest(kind: Kind, cards: &[Reading]) -> Option<u64> {
    let neediest = cards.iter().max_by_key(|card| card.figures.enough())?;
    match kind {
        Kind::Share => neediest.figures.suggested_mib(neediest.largest_card),
        Kind::Whole => whole_gpus::share_in_place_of(neediest.share?, neediest.figures),
    }
}

fn line([job, place, request, now, peak, suggested]: [&str; 6]) -> String {
    format!("{job:<10} {place:<12} {request:>11} {now:>8} {peak:>8}  {suggested}\n")
}

impl JobReport {
    fn row(&self, card: &CardReport) -> String {
        let (place, now) = match (&card.node, card.card) {
            (Some(node), Some(number)) => (format!("{node}:{number}"), or_unknown(card.now_mib)),
            (Some(node), None) => (node.clone(), or_unknown(card.now_mib)),
            (None, _) => ("-".to_owned(), "-".to_owned()),
        };
        let request = match self.kind {
            Kind::Share => or_unknown(card.request_mib),
            Kind::Whole => format!("whole:{}", or_unknown(card.request_mib)),
        };
        let suggested = match (self.suggested_mib, card.peak_mib.or(card.needed_mib)) {
            (Some(mib), Some(_)) => request_for(mib),
            _ => "-".to_owned(),
        };
        let (job, peak) = (self.job.to_string(), or_unknown(card.peak_mib));
        line([&job, &place, &request, &now, &peak, &suggested])
    }
}

impl Report {
    pub fn to_table(&self) -> String {
        let mut table = line([
            "JOB",
            "NODE",
            "REQUEST_MIB",
            "NOW_MIB",
            "PEAK_MIB",
            "SUGGESTED",
        ]);
        for job in &self.jobs {
            table.extend(job.cards.iter().map(|card| job.row(card)));
        }
        table
    }
}
