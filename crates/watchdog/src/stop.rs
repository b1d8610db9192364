//! Tells a job that it is over its share, or ends it.

use std::thread;
use std::time::Duration;

use gpu_mem_node::programs;
use gpu_mem_state::records::NodeFolder;

use crate::proc::ProcessHandle;

/// The controller passes the reason on in its own time, and it must arrive before the job ends.
const TIME_TO_NOTIFY: Duration = Duration::from_millis(500);

/// Does so only once for a job, even across restarts of the watchdog.
pub fn warn(node: &NodeFolder, job: u32, warning: &str) {
    if node.job(job).is_first_time("warning") {
        let line = format!("gpu_mem: {warning}");
        eprintln!("{line}");
        thread::spawn(move || notify(job, &line));
    }
}

/// Tells the job why, kills its GPU processes, and cancels it.
pub fn end(node: &NodeFolder, job: u32, reason: &str, processes: Vec<ProcessHandle>) {
    let line = format!("gpu_mem: job {job} is being ended: {reason}");
    eprintln!("{line}");
    let _ = node.job(job).note_stopped(&line);
    // In threads, so that neither a slow controller nor one job holds up the end of another.
    thread::spawn(move || {
        thread::sleep(TIME_TO_NOTIFY);
        processes.iter().for_each(ProcessHandle::kill);
    });
    thread::spawn(move || {
        notify(job, &line);
        thread::sleep(TIME_TO_NOTIFY);
        cancel(job);
    });
}

fn notify(job: u32, line: &str) {
    ask_slurm("scontrol", &["notify", &job.to_string(), line]);
}

fn cancel(job: u32) {
    let id = job.to_string();
    let queue = ask_slurm("squeue", &["-hr", "-t", "all", "-j", &id, "-o", "%A %i %t"]);
    match queue
        .as_deref()
        .and_then(|queue| id_for_scancel(job, queue))
    {
        Some(id) => _ = ask_slurm("scancel", &[id]),
        None => eprintln!("squeue did not list job {job}, so only its GPU processes are killed"),
    }
}

/// One task of an array has the id of the whole array, which to scancel means every task. So the job
/// is cancelled by the name that squeue gives it, such as `7_2`. Tasks that wait also have that id.
fn id_for_scancel(job: u32, queue: &str) -> Option<&str> {
    queue.lines().find_map(|line| {
        let mut columns = line.split(' ');
        let (id, name, state) = (columns.next()?, columns.next()?, columns.next()?);
        (id.parse() == Ok(job) && state != "PD").then_some(name)
    })
}

/// Logs a failure, and otherwise gives the output.
fn ask_slurm(program: &str, arguments: &[&str]) -> Option<String> {
    programs::run(program, arguments)
        .inspect_err(|error| eprintln!("{program} failed: {error}"))
        .ok()
}

#[test]
fn only_the_task_that_runs_under_an_arrays_id_is_cancelled() {
    let queue = "7 7_3 PD\n8 7_1 R\n7 7_2 R\n";
    assert_eq!(id_for_scancel(7, queue), Some("7_2"));
    assert_eq!(id_for_scancel(8, queue), Some("7_1"));
    assert_eq!(id_for_scancel(7, "7 7_3 PD\n"), None);
}
