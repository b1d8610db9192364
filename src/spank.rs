//! `spank_gpu_mem.so`: tells a job its peak use, so that people learn what to ask for.

use std::sync::atomic::{AtomicU32, Ordering};

use gpu_mem_model::report::usage::Notice;
use gpu_mem_state::ledger::LedgerFile;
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

fn report(context: &Context, conf: Conf) -> Option<()> {
    if TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1 != context.local_tasks()? {
        return None;
    }
    let name = conf.node_name()?;
    let node = NodeFolder::new(name);
    let job = node.job(context.job()?);
    let share = job.share()?;
    let figures = LedgerFile::open(&job.ledger()).ok()?.read().figures();
    if share.peak_in_admin_comment && context.is_users_step() && figures.enough() > 0 {
        rpc::edit_admin_comment(share.job, |comment| figures.add_to_comment(comment));
    }
    if !share.peak_notice || !context.is_users_step() {
        return None;
    }
    let has_other_nodes = context
        .variable("SLURM_JOB_NUM_NODES")
        .is_some_and(|count| count != "1");
    let notice = Notice {
        figures,
        share_mib: share.mib,
        largest_card_mib: (figures.enough() > 0)
            .then(|| node.largest_pool_mib())
            .flatten(),
        was_stopped: job.why_stopped().is_some(),
        one_of_several: has_other_nodes.then_some(name),
    };
    // One line for a batch job, at the script's end; otherwise one for each step, from its first
    // node. Any node of several also speaks up, once, if its share was too small.
    let in_batch_job = context.variable("ENVIRONMENT").as_deref() == Some("BATCH");
    if context.is_batch_script()
        || !in_batch_job && context.is_first_node()
        || has_other_nodes && notice.share_was_too_small() && job.is_first_time("advice")
    {
        context.tell_user(&notice.line());
    }
    Some(())
}
