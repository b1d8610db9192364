//! A share in a job that takes whole nodes. Slurm would keep it waiting for ever, so the job asks for
//! whole GPUs instead.
//!
//! Such a job gets all of a node's GPUs, and its steps only as many as it has asked for. So it asks for
//! as few as any node in its reach has, with zeros in front as a mark, and the controller raises that
//! count to its own nodes' as it starts.

use super::lists::Request;
use super::raw::{Decision, PerGpu, RawRequest, Stage};
use super::share::Cards;
use crate::gres::{entries, entry_text};
use crate::placement::cluster::Cluster;
use crate::placement::nodes;
use crate::version::SlurmVersion;
use crate::{GPU, Result};

const MARK: &str = "000";

/// srun's step would repeat the low count. So srun asks for nothing, which leaves its step the job's
/// count, and sends the request after this, in front of the job's comment.
const IN_COMMENT: &str = "gpu_mem_whole_nodes=";

/// The new request has no size, so the nodes that are not known to have a large enough card are excluded.
pub(super) fn decide(
    raw: &RawRequest,
    request: &Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let choice = nodes::choose_whole_nodes(&request.share, cluster)?;
    let (least, most) = choice.gpus_on_each.into_inner();
    let is_raised = least < most && !matches!(request.share.cards, Cards::PerTask(_));
    let count = format!("{}{least}", if is_raised { MARK } else { "" });
    let mut decision = Decision {
        lists: request.as_whole_gpus(slurm.gres_prefix(), &count),
        excluded_nodes: choice.excluded,
        ..Decision::default()
    };
    // A step with any GRES of its own inherits none.
    let has_one_gres = decision.lists.join(",").matches("gres").count() == 1;
    if is_raised
        && has_one_gres
        && raw.per_gpu == PerGpu::default()
        && matches!(raw.stage, Stage::Command { is_srun: true })
    {
        let list = std::mem::take(&mut decision.lists[0]);
        decision.comment_prefix = Some(format!("{IN_COMMENT}{list};"));
    }
    Ok(decision)
}

/// The request that srun has put in a job's comment, and the user's own comment.
pub fn split_comment(comment: &str) -> Option<(&str, &str)> {
    comment.strip_prefix(IN_COMMENT)?.split_once(';')
}

/// A job's list for each node, if it has the mark.
pub struct Marked {
    pub gpu_type: Option<String>,
    pub least: u64,
    /// Without any count that it was raised to.
    submitted: String,
}

impl Marked {
    pub fn in_list(list: &str) -> Option<Self> {
        // This is asked in every test of every job.
        if !list.contains(":000") {
            return None;
        }
        let marked = entries(list).find(|entry| {
            let count = entry.fields().next_back();
            entry.name == GPU
                && entry.count() > 0
                && count.is_some_and(|count| count.starts_with(MARK))
        })?;
        let kept = entries(list).filter(|entry| entry.name != GPU || *entry == marked);
        Some(Self {
            gpu_type: marked.gres_type().map(String::from),
            least: marked.count(),
            submitted: Vec::from_iter(kept.map(|entry| entry.text)).join(","),
        })
    }

    /// Of two entries, Slurm counts the last.
    pub fn list_with(&self, count: u64, slurm: SlurmVersion) -> String {
        if count == self.least {
            return self.submitted.clone();
        }
        let raised = entry_text(GPU, self.gpu_type.as_deref(), count);
        format!("{},{}{raised}", self.submitted, slurm.gres_prefix())
    }
}
