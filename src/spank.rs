//! `spank_gpu_mem.so`: tells a job its peak use, so that people learn what to ask for, and sets and
//! lifts the kernel's cap.

use std::sync::atomic::{AtomicU32, Ordering};

use gpu_mem_limits::kernel_cap;
use gpu_mem_model::Result;
use gpu_mem_model::report::usage::Notice;
use gpu_mem_model::report::whole_gpus;
use gpu_mem_state::job_use::JobUse;
use gpu_mem_state::records::NodeFolder;

use crate::slurm::conf::{Conf, SLURM_VERSION};
use crate::slurm::hooks::spank::SpankPlugin;
use crate::slurm::spank::Context;
use crate::slurm::{process, rpc};

static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);

pub struct Spank;

impl SpankPlugin for Spank {
    fn step_begins(context: &Context, conf: Conf) {
        with_cap(context, conf, |node, job| {
            for reason in kernel_cap::step::hold(node, job)? {
                log::info!("job {job} goes without the kernel's cap: {reason}");
            }
            Ok(())
        });
    }

    fn step_ends(context: &Context, conf: Conf) {
        with_cap(context, conf, |node, job| {
            process::try_as_root(|| kernel_cap::step::release(node, job))
        });
    }

    fn task_exit(context: &Context, conf: Conf) {
        report(context, conf);
    }
}

fn with_cap(context: &Context, conf: Conf, work: impl FnOnce(&NodeFolder, u32) -> Result) {
    let Some((name, job)) = conf.node_name().zip(context.job()) else {
        return;
    };
    let node = NodeFolder::new(name);
    if let Err(fault) = work(&node, job) {
        log::error!("{}", node.note_cap_fault(job, &fault.to_string()));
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
    let used = JobUse::read(&node, context.job()?)
        .inspect_err(|error| log::error!("cannot tell the job its peak use: {error}"))
        .ok()??;
    if used.grant.peak_in_admin_comment && used.highest().enough() > 0 {
        // It stays locked until slurmstepd ends, so the watchdog cannot undo any edit of this step's.
        std::mem::forget(used.folder.lock_comment());
        rpc::edit_admin_comment(used.grant.job, |comment| used.add_to_comment(comment));
    }
    if used.grant.peak_notice {
        for line in lines_for_step(context, &used, &node, node_name) {
            context.tell_user(&line);
        }
    }
    Some(())
}

/// A batch job is told at its script's end; otherwise each step is, from its first node. Any node of
/// several also speaks up, once, if its share was too small.
fn lines_for_step(context: &Context, used: &JobUse, node: &NodeFolder, name: &str) -> Vec<String> {
    let in_batch_job = context.variable("ENVIRONMENT").as_deref() == Some("BATCH");
    let speaks_for_job = context.is_batch_script() || !in_batch_job && context.is_first_node();
    let has_other_nodes = context
        .variable("SLURM_JOB_NUM_NODES")
        .is_some_and(|count| count != "1");
    let one_of_several = has_other_nodes.then_some(name);
    if used.has_whole_gpus {
        return match speaks_for_job {
            true => whole_gpus::lines(&used.cards, one_of_several, SLURM_VERSION),
            false => Vec::new(),
        };
    }
    let was_measured = used.highest().enough() > 0;
    let notice = Notice {
        cards: &used.cards,
        largest_card_mib: was_measured.then(|| node.largest_pool_mib()).flatten(),
        ending: used.folder.ending(),
        one_of_several,
    };
    if speaks_for_job
        || has_other_nodes && notice.share_was_too_small() && used.folder.is_first_time("advice")
    {
        return notice.lines();
    }
    Vec::new()
}
