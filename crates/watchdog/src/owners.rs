//! Which job a process belongs to, by what only root controls: ancestry and Slurm's cgroups.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use gpu_mem_state::process::name_and_parent;
use gpu_mem_state::records::NodeFolder;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Share(u32),
    OtherJob,
    Outside,
    Gone,
}

pub struct Owners {
    jobs_by_stepd: HashMap<u32, u32>,
    /// Lines of /proc/PID/cgroup, cut off at the job's own folder.
    job_cgroups: Vec<(String, u32)>,
}

fn cgroups(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

/// The job's part of a slurmstepd's cgroup line, if Slurm made that cgroup.
fn job_cgroup(line: &str, job: u32) -> Option<String> {
    let above_step = line.split_once("/step_").map(|(job, _)| job);
    above_step
        .or(line.ends_with(&format!("/job_{job}")).then_some(line))
        .map(|job| format!("{job}/"))
}

impl Owners {
    pub fn read(folder: &NodeFolder) -> Self {
        let mut owners = Self {
            jobs_by_stepd: HashMap::new(),
            job_cgroups: Vec::new(),
        };
        for job in folder.job_ids() {
            for stepd in folder.job(job).stepds() {
                owners.jobs_by_stepd.insert(stepd, job);
                owners.job_cgroups.extend(
                    cgroups(stepd)
                        .lines()
                        .filter_map(|line| Some((job_cgroup(line, job)?, job))),
                );
            }
        }
        owners
    }

    pub fn of(&self, pid: u32) -> Owner {
        let Some((_, mut ancestor)) = name_and_parent(pid) else {
            return Owner::Gone;
        };
        let mut found = Owner::Outside;
        while let Some((name, parent)) = name_and_parent(ancestor) {
            if let Some(&job) = self.jobs_by_stepd.get(&ancestor) {
                return Owner::Share(job);
            }
            if name == "slurmstepd"
                && fs::metadata(format!("/proc/{ancestor}")).is_ok_and(|process| process.uid() == 0)
            {
                found = Owner::OtherJob;
            }
            ancestor = parent;
        }
        // A login that pam_slurm_adopt has put in a job descends from sshd.
        let lines = cgroups(pid);
        let within = |prefix: &str| {
            lines
                .lines()
                .any(|line| format!("{line}/").starts_with(prefix))
        };
        self.job_cgroups
            .iter()
            .find(|(prefix, _)| within(prefix))
            .map_or(found, |&(_, job)| Owner::Share(job))
    }
}

#[test]
fn a_jobs_cgroup_is_found_only_where_slurm_made_one() {
    let v2 = "0::/system.slice/slurmstepd.scope/job_7/step_0/slurm";
    assert_eq!(
        job_cgroup(v2, 7).as_deref(),
        Some("0::/system.slice/slurmstepd.scope/job_7/")
    );
    assert_eq!(
        job_cgroup("4:freezer:/slurm/uid_2/job_7", 7).as_deref(),
        Some("4:freezer:/slurm/uid_2/job_7/")
    );
    // From 26.05 the folder is not named by the job's number.
    assert_eq!(
        job_cgroup("0::/slurmstepd.scope/s28XMB7VWZV700/step_batch/slurm", 7).as_deref(),
        Some("0::/slurmstepd.scope/s28XMB7VWZV700/")
    );
    assert_eq!(job_cgroup("0::/system.slice/slurmd.service", 7), None);
}
