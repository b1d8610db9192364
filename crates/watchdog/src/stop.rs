//! Tells a job that it is over its share, or ends it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use gpu_mem_model::report::verdict::{self, Offence, Tenant};
use gpu_mem_state::records::NodeFolder;

/// The controller passes the reason on in its own time, and it must arrive before the job ends.
const TIME_TO_NOTIFY: Duration = Duration::from_millis(500);

/// Does so only once for a job, even across restarts of the watchdog.
pub fn warn(node: &NodeFolder, tenant: &Tenant) {
    if node.job(tenant.job).is_first_time("warning") {
        let (id, warning) = (tenant.job, format!("gpu_mem: {}", verdict::warning(tenant)));
        eprintln!("{warning}");
        thread::spawn(move || tell_slurm("scontrol", &["notify", &id.to_string(), &warning]));
    }
}

/// `processes` are open /proc folders.
pub fn end(node: &NodeFolder, offence: &Offence, processes: Vec<File>) {
    let id = offence.tenant.job;
    let reason = format!("gpu_mem: job {id} is being ended: {offence}");
    eprintln!("{reason}");
    let _ = node.job(id).note_stopped(&reason);
    // In threads, so that neither a slow controller nor one job holds up the end of another.
    thread::spawn(move || {
        thread::sleep(TIME_TO_NOTIFY);
        kill(&processes);
    });
    thread::spawn(move || {
        tell_slurm("scontrol", &["notify", &id.to_string(), &reason]);
        thread::sleep(TIME_TO_NOTIFY);
        tell_slurm("scancel", &[&cancellable(id)]);
    });
}

pub fn kill(processes: &[File]) {
    for process in processes {
        // SAFETY: the descriptor is open, and the call reads nothing else.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                process.as_raw_fd(),
                libc::SIGKILL,
                0usize,
                0u32,
            )
        };
    }
}

/// One task of an array has the id of the whole array, which to scancel means every task.
fn cancellable(id: u32) -> String {
    let listed = gpu_mem_node::programs::run(
        "squeue",
        &[
            "-h",
            "-r",
            "-t",
            "all",
            "-j",
            &id.to_string(),
            "-o",
            "%A %i %t",
        ],
    );
    let prefix = format!("{id} ");
    let own = |line: &str| {
        line.strip_prefix(&prefix)
            .filter(|rest| !rest.ends_with(" PD"))?
            .split(' ')
            .next()
            .map(String::from)
    };
    // Without an answer the processes are killed all the same, and scancel refuses this.
    listed
        .unwrap_or_default()
        .lines()
        .find_map(own)
        .unwrap_or_else(|| "unknown".to_owned())
}

fn tell_slurm(program: &str, arguments: &[&str]) {
    let status = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .status();
    if !status.as_ref().is_ok_and(|status| status.success()) {
        eprintln!("{program} failed: {status:?}");
    }
}
