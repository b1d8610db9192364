//! The index: links to the folders of running jobs, under names that a process can work out from
//! /proc alone.
//!
//! ```text
//! /run/slurm-gpu-mem/.index/job_7      the name of the job's cgroup
//!                          /4242       the pid of one of its slurmstepds
//! ```

use alloc::format;
use alloc::string::String;

use crate::files::read;

pub const ROOT: &str = "/run/slurm-gpu-mem";
/// In [`ROOT`], beside the nodes' folders. No node's name starts with a dot.
pub const INDEX: &str = ".index";

pub fn entry(name: &str) -> String {
    format!("{ROOT}/{INDEX}/{name}")
}

/// The job's part of the path of a cgroup that Slurm has made for a step.
pub fn above_step(cgroup: &str) -> Option<&str> {
    Some(cgroup.split_once("/step_")?.0)
}

/// From the text of /proc/PID/cgroup: the names of the folders that hold a step's.
fn job_cgroups(cgroups: &str) -> impl Iterator<Item = &str> {
    let jobs = cgroups.lines().filter_map(above_step);
    jobs.filter_map(|job| job.rsplit('/').next())
}

/// From the text of /proc/PID/stat, where it follows the name, in brackets, and the state.
fn parent(stat: &str) -> Option<&str> {
    stat.rsplit_once(") ")?.1.split(' ').nth(1)
}

/// The entry of the job that the calling process is in, by its cgroup or else by its ancestors.
pub(crate) fn own_entry() -> Option<String> {
    // Root also has processes there, such as slurmstepd itself, and they are not the job's.
    let if_own = |name: &str| {
        let ledger = rustix::fs::stat(format!("{}/ledger", entry(name)).as_str()).ok()?;
        (ledger.st_uid == rustix::process::geteuid().as_raw()).then(|| entry(name))
    };
    let cgroups = read("/proc/self/cgroup").unwrap_or_default();
    if let Some(found) = job_cgroups(&cgroups).find_map(if_own) {
        return Some(found);
    }
    let mut stat = read("/proc/self/stat")?;
    loop {
        let ancestor = parent(&stat)?;
        if let Some(found) = if_own(ancestor) {
            return Some(found);
        }
        stat = read(&format!("/proc/{ancestor}/stat"))?;
    }
}

#[test]
fn a_jobs_cgroup_is_named_in_both_versions() {
    let cgroups = "6:freezer:/slurm/uid_2/job_7/step_extern\n5:cpu:/\n\
                   0::/system.slice/slurmstepd.scope/s28XMB7VWZV700/step_0/user/task_0\n";
    assert!(job_cgroups(cgroups).eq(["job_7", "s28XMB7VWZV700"]));
}

#[test]
fn a_processs_name_does_not_hide_its_parent() {
    assert_eq!(parent("12 (a) S 1 (b) R 34 12 12 0"), Some("34"));
}
