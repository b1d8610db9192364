//! The use of a job that is running.

use gpu_mem_model::hostlist;
use gpu_mem_model::report::snapshot::Job;
use gpu_mem_model::report::totals::{Kind, share_on_each_card};

use super::job_report::{CardReport, JobReport, suggest};
use super::readings::{self, Reading};
use crate::outcome::Outcome;

pub fn report(job: &Job, kind: Kind) -> Outcome<JobReport> {
    let nodes = hostlist::expand(&job.nodes)?;
    let mut by_node = readings::of_nodes(job.id, &nodes)?;
    let mut cards = Vec::new();
    for (position, (node, readings)) in nodes.iter().zip(&mut by_node).enumerate() {
        if readings.is_empty() {
            readings.push(Reading::default());
        }
        // Cards that NVML has not named have one ledger, for their sum, so its own figure comes first.
        if let [only] = &mut readings[..] {
            only.share = only.share.or(share_on_each_card(job, position));
        }
        for (number, reading) in readings.iter().enumerate() {
            let number = (readings.len() > 1).then_some(number);
            cards.push(CardReport::new(Some(node), number, reading));
        }
    }
    Ok(JobReport {
        job: job.id,
        kind,
        is_running: true,
        suggested_mib: suggest(kind, &by_node.concat()),
        cards,
    })
}
