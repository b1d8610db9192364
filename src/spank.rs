//! `spank_gpu_mem.so`: tells a job its peak use, so that people learn what to ask for.

use std::sync::atomic::{AtomicU32, Ordering};

use gpu_mem_model::Result;
use gpu_mem_model::report::usage::{CardUse, Figures, Notice, add_share_to_comment};
use gpu_mem_state::grant::Grant;
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::records::NodeFolder;

use crate::slurm::conf::Conf;
use crate::slurm::hooks::spank::SpankPlugin;
use crate::slurm::rpc;
use crate::slurm::spank::Context;

static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);

pub struct Spank;

impl SpankPlugin for Spank {
    fn task_exit(context: &Context, conf: Conf) {
        report(context, conf);
    }
}

/// Does its work as the step's last task on this node ends. `None` means that there was nothing to do.
fn report(context: &Context, conf: Conf) -> Option<()> {
    let is_last_task = TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1 == context.local_tasks()?;
    if !is_last_task || !context.is_users_step() {
        return None;
    }
    let node_name = conf.node_name()?;
    let node = NodeFolder::new(node_name);
    let job = node.job(context.job()?);
    let (grant, cards) = read_use(&job)
        .inspect_err(|error| log::error!("cannot tell the job its peak use: {error}"))
        .ok()??;
    let highest = Figures::highest(cards.iter().map(|card| card.figures));
    let was_measured = highest.enough() > 0;
    if grant.peak_in_admin_comment && was_measured {
        rpc::edit_admin_comment(grant.job, |comment| {
            let comment = highest.add_to_comment(comment);
            match &grant.cards[..] {
                [first, _, ..] => add_share_to_comment(first.mib, &comment),
                _ => comment,
            }
        });
    }
    if !grant.peak_notice {
        return None;
    }
    let has_other_nodes = context
        .variable("SLURM_JOB_NUM_NODES")
        .is_some_and(|count| count != "1");
    let notice = Notice {
        cards: &cards,
        largest_card_mib: was_measured.then(|| node.largest_pool_mib()).flatten(),
        ending: job.ending(),
        one_of_several: has_other_nodes.then_some(node_name),
    };
    // A batch job is told at its script's end; otherwise each step is, from its first node. Any node
    // of several also speaks up, once, if its share was too small.
    let in_batch_job = context.variable("ENVIRONMENT").as_deref() == Some("BATCH");
    if context.is_batch_script()
        || !in_batch_job && context.is_first_node()
        || has_other_nodes && notice.share_was_too_small() && job.is_first_time("advice")
    {
        for line in notice.lines() {
            context.tell_user(&line);
        }
    }
    Some(())
}

/// `None` for a job with no share.
fn read_use(job: &JobFolder) -> Result<Option<(Grant, Vec<CardUse>)>> {
    let Some(grant) = job.grant()? else {
        return Ok(None);
    };
    let mut cards = Vec::new();
    for (share, used) in grant.cards.iter().zip(job.uses()?) {
        cards.push(CardUse {
            share_mib: share.mib,
            figures: used.figures(),
        });
    }
    Ok(Some((grant, cards)))
}
