//! `spank_gpu_mem.so`: tells a job its peak use, so that people learn what to ask for.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicU32, Ordering};

use gpu_mem_model::usage;
use gpu_mem_node::ledger::LedgerFile;
use gpu_mem_node::records::NodeFolder;

use crate::slurm::edge::hooks;
use crate::slurm::spank::Context;
use crate::slurm::{SUCCESS, conf, rpc, sys};

static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);

hooks! {
    /// slurmstepd, as root, as each task ends. It never fails the job.
    fn slurm_spank_task_exit(context: sys::spank_t, _count: c_int, _arguments: *mut *mut c_char)
        -> c_int, or SUCCESS => {
        // SAFETY: Slurm's argument.
        report(&unsafe { Context::new(context) });
        SUCCESS
    }
}

fn report(context: &Context) -> Option<()> {
    if TASKS_ENDED.fetch_add(1, Ordering::Relaxed) + 1 != context.local_tasks()? {
        return None;
    }
    let job = NodeFolder::new(&conf::node_name()?).job(context.job()?);
    let share = job.share()?;
    let peak_mib = usage::mib(LedgerFile::open(&job.ledger()).ok()?.read().peak);
    if share.peak_in_admin_comment && context.is_users_step() {
        rpc::edit_admin_comment(share.job, |comment| usage::with_peak(comment, peak_mib));
    }
    // One line for a batch job, at the script's end; otherwise one for each step, from its first node.
    let in_batch_job = context.variable("ENVIRONMENT").as_deref() == Some("BATCH");
    if share.peak_notice
        && (context.is_batch_script()
            || !in_batch_job && context.is_users_step() && context.is_first_node())
    {
        context.tell_user(&usage::peak_notice(
            peak_mib,
            share.mib,
            job.why_stopped().is_some(),
        ));
    }
    Some(())
}
