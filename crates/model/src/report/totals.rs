//! GPU memory that was requested, against what was used, added up over many jobs.

use std::ops::AddAssign;

use serde::Serialize;

use super::snapshot::Job;
use super::usage::{Figures, share_in_comment, whole_gpu_in_comment};
use crate::request::Share;
use crate::{GPU, GPU_MEM, gres};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Share,
    Whole,
}

/// What one job held over all of its nodes, and what its AdminComment says of its use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Allocation {
    pub kind: Kind,
    /// It has a fraction where the nodes of a share hold unequal amounts.
    pub cards: f64,
    /// Slurm does not record a whole GPU's size, so that is known only if the job was measured.
    pub mib_on_each: Option<u64>,
    /// Of the card that needed most.
    pub figures: Figures,
}

/// The count of a name in a list. The entry with no type is the total; failing that, each type counts.
fn count_in(list: &str, name: &str) -> u64 {
    let mut typed = 0u64;
    for entry in gres::entries(list).filter(|entry| entry.is(name)) {
        match entry.gres_type() {
            None => return entry.count(),
            Some(_) => typed = typed.saturating_add(entry.count()),
        }
    }
    typed
}

impl Allocation {
    /// From sacct's `AllocTRES` and `AdminComment`. `None` if the first has no GPU and no share.
    pub fn in_accounting(tres: &str, comment: &str) -> Option<Self> {
        let [mib, gpus, nodes] = [GPU_MEM, GPU, "node"].map(|name| count_in(tres, name));
        let mib_on_each = share_in_comment(comment).or(mib.checked_div(nodes));
        Self::new(mib, mib_on_each, gpus, comment)
    }

    /// Of a job that the controller says is running.
    pub fn of_running(job: &Job) -> Option<Self> {
        let held = |name| {
            let on_nodes = job.holdings.iter().map(|list| count_in(list, name));
            on_nodes.fold(0, u64::saturating_add)
        };
        let mib_on_each = share_on_each_card(job, 0);
        Self::new(held(GPU_MEM), mib_on_each, held(GPU), &job.admin_comment)
    }

    fn new(share_mib: u64, mib_on_each: Option<u64>, gpus: u64, comment: &str) -> Option<Self> {
        let (kind, cards, mib_on_each) = match (gpus, mib_on_each) {
            // A count of `gpu_mem` beside whole GPUs is from before the site used these plugins.
            (1.., _) => (Kind::Whole, gpus as f64, whole_gpu_in_comment(comment)),
            (0, Some(each @ 1..)) if share_mib > 0 => {
                (Kind::Share, share_mib as f64 / each as f64, Some(each))
            }
            _ => return None,
        };
        Some(Self {
            kind,
            cards,
            mib_on_each,
            figures: Figures::in_comment(comment),
        })
    }
}

/// The MiB on each card of the job's node at this position. The sum of a node's tasks on one card is
/// known only from the holdings.
pub fn share_on_each_card(job: &Job, node: usize) -> Option<u64> {
    let share = Share::of_job(&job.request)?;
    let holdings = job.holdings.get(node).map_or("", String::as_str);
    match count_in(holdings, GPU_MEM) {
        held @ 1.. if !share.cards.can_be_several() => Some(held),
        _ => Some(share.mib),
    }
}

/// Amounts are GiB and GPUs, each multiplied by the weight that its job was given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Totals {
    pub jobs: u64,
    pub measured_jobs: u64,
    /// It leaves out whole GPUs that were not measured, as their size is unknown.
    pub requested: f64,
    /// The part of `requested` that measured jobs held.
    pub measured: f64,
    /// The peaks of those jobs. A job's highest peak counts for each of its cards.
    pub peak: f64,
    /// What those jobs would not have held, had each asked for the share suggested to it.
    pub spare: f64,
    pub measured_whole_gpus: f64,
    /// `spare`, as parts of those GPUs.
    pub spare_whole_gpus: f64,
    pub unmeasured_whole_gpus: f64,
}

impl Totals {
    /// `weight` is the hours for which the job counts, or 1 for a total of one moment.
    pub fn of_job(job: &Allocation, weight: f64) -> Self {
        let cards = job.cards * weight;
        let whole_gpus = if job.kind == Kind::Whole { cards } else { 0.0 };
        let gib = |mib_on_each: u64| mib_on_each as f64 / 1024.0 * cards;
        let size = job.mib_on_each.unwrap_or(0);
        let requested = Self {
            jobs: 1,
            requested: gib(size),
            ..Self::default()
        };
        if size == 0 || job.figures.enough() == 0 {
            return Self {
                unmeasured_whole_gpus: whole_gpus,
                ..requested
            };
        }
        let suggested = job.figures.suggested_mib(None);
        let spare_mib = suggested.map_or(0, |mib| size.saturating_sub(mib));
        Self {
            measured_jobs: 1,
            measured: gib(size),
            peak: gib(job.figures.peak),
            spare: gib(spare_mib),
            measured_whole_gpus: whole_gpus,
            spare_whole_gpus: whole_gpus * spare_mib as f64 / size as f64,
            ..requested
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.measured_jobs += other.measured_jobs;
        self.requested += other.requested;
        self.measured += other.measured;
        self.peak += other.peak;
        self.spare += other.spare;
        self.measured_whole_gpus += other.measured_whole_gpus;
        self.spare_whole_gpus += other.spare_whole_gpus;
        self.unmeasured_whole_gpus += other.unmeasured_whole_gpus;
    }
}
