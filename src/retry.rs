//! `--gpu-mem-retry`, in `spank_gpu_mem.so`: the option in a command, and the requeue in slurmstepd.

use std::ffi::CStr;

use gpu_mem_model::Result;
use gpu_mem_model::report::usage::{Ending, Figures};
use gpu_mem_model::request::{Cards, Scope, Share};
use gpu_mem_model::retry::{self, Failure, MOST_RETRIES};
use gpu_mem_model::size::parse_share_mib;
use gpu_mem_state::records::NodeFolder;

use crate::slurm::conf::{Conf, SLURM_VERSION};
use crate::slurm::hooks::spank::SpankOption;
use crate::slurm::spank::Context;
use crate::slurm::{process, rpc};

pub struct Retry;

impl SpankOption for Retry {
    const NAME: &CStr = c"gpu-mem-retry";
    const ARGUMENT: &CStr = c"size";
    const USAGE: &CStr =
        c"if the batch job fails after being refused GPU memory, requeue it with a larger share, up to this size";

    /// The cli filter finds it there, and then each of the job's slurmstepds.
    fn given(value: &str) -> Result {
        process::set_variable(retry::VARIABLE, &parse_share_mib(value)?.to_string());
        Ok(())
    }

    /// Slurm takes no update of a job that has been cancelled, as by the watchdog. So we ask now too.
    fn step_begins(context: &Context) {
        let is_ours = context.is_batch_script() && context.variable(retry::VARIABLE).is_some();
        if let Some(id) = context.job().filter(|_| is_ours) {
            rpc::edit_admin_comment(id, retry::with_question);
        }
    }

    fn task_exit(context: &Context, conf: Conf) {
        if let Some(most_mib) = context
            .variable(retry::VARIABLE)
            .and_then(|mib| mib.parse().ok())
        {
            after_task(context, conf, most_mib);
        }
    }
}

/// `None` means that there was nothing to do.
fn after_task(context: &Context, conf: Conf, most_mib: u64) -> Option<()> {
    let id = context.job()?;
    let folder = NodeFolder::new(conf.node_name()?).job(id);
    let (grant, uses) = (folder.grant().ok()??, folder.uses().ok()?);
    let here = Figures::highest(uses.iter().map(|used| used.figures()));
    let on_card = grant.cards.first()?.mib;
    let has_failed = context.is_batch_script() && context.task_has_failed();
    if !has_failed
        && (here.enough() <= on_card || !folder.is_first_time(&format!("short.{}", here.enough())))
    {
        return None;
    }
    let _lock = folder.lock_comment();
    let job = rpc::job(id)?;
    let share = Share::of_job(&job.lists)?;
    // With a size for each task, or cards that NVML has not named, the figures are of a sum.
    let needed_here = retry::shortage(here, share.mib, on_card / share.mib);
    if !has_failed {
        // The script's node learns of it there.
        rpc::edit_admin_comment(id, |comment| retry::with_shortage(comment, needed_here));
        return None;
    }
    let needed_mib = needed_here.max(retry::shortage_in(&job.admin_comment, share.mib))?;
    // A job that its user has cancelled, or that has run out of time, stays ended.
    let was_stopped = folder.ending() == Some(Ending::Job);
    if !job.is_running && !was_stopped {
        return None;
    }
    if job.is_running {
        rpc::edit_admin_comment(id, retry::with_question);
    }
    let failure = Failure::new(
        share.mib,
        needed_mib,
        most_mib,
        &rpc::job(id)?.admin_comment,
    );
    let unit = if share.cards == Cards::OneForAllTasks {
        " for each task"
    } else {
        ""
    };
    let what_happened = format!(
        "the job failed after it needed {needed_mib} MiB{unit} in a share of {} MiB",
        share.mib
    );
    let outcome = match failure.next_share_mib() {
        Ok(mib) => requeue(
            id,
            &job.lists,
            Share { mib, ..share },
            failure.retries + 1,
            was_stopped,
        ),
        Err(why) => format!("and is not tried again, as {why}"),
    };
    context.tell_user(&format!("{what_happened}, {outcome}"));
    Some(())
}

/// Returns what became of it, to end a sentence. Slurm takes a new request only from a job that waits.
/// This one cannot start again before this slurmstepd has ended.
fn requeue(
    id: u32,
    lists: &[(Scope, String)],
    share: Share,
    retry: u64,
    has_ended: bool,
) -> String {
    if let Err(why) = rpc::requeue(id, has_ended) {
        return format!("and is not tried again, as Slurm would not requeue it: {why}");
    }
    rpc::edit_admin_comment(id, |comment| retry::with_retries(comment, retry));
    let (scope, mib) = (share.cards.scope(), share.mib);
    let stored = lists
        .iter()
        .find(|(own, _)| *own == scope)
        .map_or("", |(_, list)| list);
    let list = share.in_place_of_stored(stored, SLURM_VERSION.gres_prefix());
    match rpc::set_list(id, scope, &list) {
        Ok(()) => {
            format!("so it is requeued with gpu_mem:{mib}M (retry {retry} of {MOST_RETRIES})")
        }
        Err(why) => format!("and is requeued as it was, as Slurm refused gpu_mem:{mib}M: {why}"),
    }
}
