//! Measures jobs that have whole GPUs, under `MeasureWholeGpus`. No verdict ever sees these figures.

use gpu_mem_state::grant::{CardShare, Grant};
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::records::NodeFolder;

use crate::holdings::Listed;
use crate::roster::{Roster, read_grant};

pub struct MeasuredJob {
    /// Its share of each card is the card's pool.
    pub grant: Grant,
    /// The bytes that its processes hold on each card, if the card answered.
    pub used: Vec<Option<u64>>,
}

/// Also writes each figure in the job's ledger, which keeps the peak.
pub fn measure(
    node: &NodeFolder,
    listed: &[Listed],
    roster: &Roster,
    has_answered: &dyn Fn(&str) -> bool,
) -> Vec<MeasuredJob> {
    let mut jobs = Vec::new();
    for id in node.measured_job_ids() {
        let folder = node.measured_job(id);
        let Some(grant) = read_grant(&folder) else {
            continue;
        };
        let used_on = |card: &CardShare| {
            let uuid = card.uuid.as_deref().filter(|uuid| has_answered(uuid))?;
            let processes = listed.iter().map(|one| &one.process);
            let own =
                processes.filter(|one| one.uuid == uuid && roster.job_of(one.pid) == Some(id));
            Some(own.map(|process| process.bytes).sum())
        };
        let used: Vec<_> = grant.cards.iter().map(used_on).collect();
        for (card, &bytes) in used.iter().enumerate() {
            let ledger = LedgerFile::open(&folder.ledger_path(card));
            if let (Some(bytes), Ok(Some(ledger))) = (bytes, ledger) {
                let _ = ledger.note_watched(bytes, 0);
            }
        }
        jobs.push(MeasuredJob { grant, used });
    }
    jobs
}
