//! Tells a job that it is over its share, ends some of its processes, or cancels it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gpu_mem_model::report::usage::Ending;
use gpu_mem_state::records::NodeFolder;

use crate::controller::SlurmJob;
use crate::decision::Reason;
use crate::proc::{self, ProcessHandle};

/// The reason should be with the controller before anything is killed, as that may end the job.
const LONGEST_WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(1);
/// The controller passes the reason on in its own time.
const TIME_TO_NOTIFY: Duration = Duration::from_millis(400);
const MOST_PROCESSES_NAMED: usize = 4;

/// Does so only once for a job, even across restarts of the watchdog.
pub fn warn(node: &NodeFolder, job: u32, warning: &str) {
    if node.job(job).is_first_time("warning") {
        let line = format!("gpu_mem: {warning}");
        eprintln!("{line}");
        thread::spawn(move || SlurmJob::find(job).notify(&line));
    }
}

fn describe(job: u32, ending: Ending, Reason { cause, fix }: &Reason, pids: &[u32]) -> String {
    if ending == Ending::Job {
        return format!("gpu_mem: job {job} is being ended: {cause}. {fix}");
    }
    let named = pids.iter().take(MOST_PROCESSES_NAMED);
    let named: Vec<_> = named
        .map(|&pid| format!("process {pid} {}", proc::name_of(pid)))
        .collect();
    let more = match pids.len() - named.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    format!(
        "gpu_mem: ending {}{more}, which took job {job} over its limit: {cause}. {fix}. \
         The job is cancelled if this keeps happening",
        named.join(", ")
    )
}

/// Says why, in the job's output and in Slurm's record of it, and kills the processes.
pub fn end(
    node: &NodeFolder,
    job: u32,
    ending: Ending,
    reason: Reason,
    processes: Vec<(u32, ProcessHandle)>,
) {
    let pids: Vec<_> = processes.iter().map(|&(pid, _)| pid).collect();
    let line = describe(job, ending, &reason, &pids);
    eprintln!("{line}");
    // A job with no share has no folder.
    let _ = node.job(job).note_ending(ending);
    pids.iter().find_map(|&pid| proc::tell_terminal(pid, &line));
    // In threads, so that neither a slow controller nor one job holds up the end of another.
    let (told, is_told) = mpsc::channel();
    thread::spawn(move || {
        let _ = is_told.recv_timeout(LONGEST_WAIT_FOR_CONTROLLER);
        thread::sleep(TIME_TO_NOTIFY);
        processes.iter().for_each(|(_, handle)| handle.kill());
    });
    let folder = node.job_of_either_kind(job);
    thread::spawn(move || {
        let _lock = folder.lock_comment();
        let job = SlurmJob::find(job);
        job.notify(&line);
        job.edit_admin_comment(|comment| ending.add_to_comment(&reason.cause, comment));
        if ending == Ending::Job {
            // First, so that the job ends as cancelled and not as failed.
            thread::sleep(TIME_TO_NOTIFY);
            job.cancel();
        }
        let _ = told.send(());
    });
}
