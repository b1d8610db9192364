//! Which job a process belongs to, by what only root controls: its ancestors and Slurm's cgroups.

use std::collections::HashMap;

use gpu_mem_inside::index::above_step;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The job with this id, which has a share.
    Share(u32),
    /// The job with this id, which has none. It is judged only on a card that holds shares and is
    /// not its own.
    NoShare(u32),
    /// A job that is not judged: on this card, or at all, as it has no record.
    OtherJob,
    /// No job: the process is outside Slurm.
    Outside,
    /// The process has ended.
    Gone,
}

impl Owner {
    pub fn job(self) -> Option<u32> {
        match self {
            Self::Share(job) | Self::NoShare(job) => Some(job),
            Self::OtherJob | Self::Outside | Self::Gone => None,
        }
    }
}

/// What the kernel says of processes. It has no answer for one that has ended.
pub trait Processes {
    fn parent(&self, pid: u32) -> Option<u32>;
    /// Any user can give a process that name, so it must also be root's.
    fn is_slurmstepd(&self, pid: u32) -> bool;
    /// For each hierarchy, its number and the process's path in it, such as `0:/system.slice`.
    fn cgroups(&self, pid: u32) -> Vec<String>;
}

pub struct Owners<P> {
    processes: P,
    jobs_by_stepd: HashMap<u32, Owner>,
    /// Each job's own folder in each hierarchy, with a final slash.
    job_cgroups: Vec<(String, Owner)>,
}

/// The job's part of a slurmstepd's cgroup, if Slurm made that cgroup.
fn job_cgroup(stepds_cgroup: &str, job: u32) -> Option<String> {
    let folder = match above_step(stepds_cgroup) {
        Some(folder) => folder,
        None if stepds_cgroup.ends_with(&format!("/job_{job}")) => stepds_cgroup,
        None => return None,
    };
    Some(format!("{folder}/"))
}

impl<P: Processes> Owners<P> {
    /// `jobs_by_stepd` has the pid of each live slurmstepd that has a record.
    pub fn new(processes: P, jobs_by_stepd: HashMap<u32, Owner>) -> Self {
        let mut job_cgroups = Vec::new();
        for (&stepd, &owner) in &jobs_by_stepd {
            for cgroup in processes.cgroups(stepd) {
                let folder = owner.job().and_then(|job| job_cgroup(&cgroup, job));
                job_cgroups.extend(folder.map(|folder| (folder, owner)));
            }
        }
        Self {
            processes,
            jobs_by_stepd,
            job_cgroups,
        }
    }

    pub fn of(&self, pid: u32) -> Owner {
        let Some(parent) = self.processes.parent(pid) else {
            return Owner::Gone;
        };
        let ancestors = || std::iter::successors(Some(parent), |&pid| self.processes.parent(pid));
        let by_ancestor = ancestors().find_map(|pid| self.jobs_by_stepd.get(&pid).copied());
        match by_ancestor.or_else(|| self.job_by_cgroup(pid)) {
            Some(owner) => owner,
            None if ancestors().any(|pid| self.processes.is_slurmstepd(pid)) => Owner::OtherJob,
            None => Owner::Outside,
        }
    }

    /// For a login that pam_slurm_adopt has put in a job, which descends from sshd.
    fn job_by_cgroup(&self, pid: u32) -> Option<Owner> {
        let cgroups = self.processes.cgroups(pid);
        let is_inside = |folder: &str| {
            let mut own = cgroups.iter();
            own.any(|cgroup| format!("{cgroup}/").starts_with(folder))
        };
        let (_, owner) = self
            .job_cgroups
            .iter()
            .find(|(folder, _)| is_inside(folder))?;
        Some(*owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a pid, its parent, its name and its cgroup.
    impl Processes for &[(u32, u32, &str, &str)] {
        fn parent(&self, pid: u32) -> Option<u32> {
            self.iter().find(|row| row.0 == pid).map(|row| row.1)
        }

        fn is_slurmstepd(&self, pid: u32) -> bool {
            self.iter().any(|row| (row.0, row.2) == (pid, "slurmstepd"))
        }

        fn cgroups(&self, pid: u32) -> Vec<String> {
            let own = self.iter().filter(|row| row.0 == pid);
            own.map(|row| row.3.to_owned()).collect()
        }
    }

    #[test]
    fn a_process_belongs_to_the_job_of_its_ancestor_or_its_cgroup() {
        let table = [
            (1, 0, "init", "0:/"),
            (10, 1, "slurmstepd", "0:/slurm/job_7/step_0/slurm"),
            (11, 10, "bash", "0:/"),
            (12, 11, "grandchild", "0:/"),
            (20, 1, "slurmstepd", "0:/slurm/job_70/step_0/slurm"),
            (21, 20, "whole-gpu", "0:/slurm/job_70/step_0/user"),
            (30, 1, "sshd", "0:/ssh"),
            (31, 30, "adopted", "0:/slurm/job_7/step_extern/user"),
            (32, 30, "login", "0:/ssh"),
            (40, 1, "slurmstepd", "0:/slurm/job_8/step_0/slurm"),
            (41, 1, "daemon", "0:/slurm/job_8/step_0/user"),
        ];
        let owners = Owners::new(
            &table[..],
            [(10, Owner::Share(7)), (40, Owner::NoShare(8))].into(),
        );
        assert_eq!(owners.of(41), Owner::NoShare(8));
        assert_eq!(owners.of(12), Owner::Share(7));
        assert_eq!(owners.of(31), Owner::Share(7));
        assert_eq!(owners.of(21), Owner::OtherJob);
        assert_eq!(owners.of(32), Owner::Outside);
        assert_eq!(owners.of(99), Owner::Gone);
    }

    #[test]
    fn a_jobs_cgroup_is_found_only_where_slurm_made_one() {
        let v2 = "0:/system.slice/slurmstepd.scope/job_7/step_0/slurm";
        assert_eq!(
            job_cgroup(v2, 7).as_deref(),
            Some("0:/system.slice/slurmstepd.scope/job_7/")
        );
        assert_eq!(
            job_cgroup("4:/slurm/uid_2/job_7", 7).as_deref(),
            Some("4:/slurm/uid_2/job_7/")
        );
        // From 26.05 the folder is not named by the job's number.
        assert_eq!(
            job_cgroup("0:/slurmstepd.scope/s28XMB7VWZV700/step_batch/slurm", 7).as_deref(),
            Some("0:/slurmstepd.scope/s28XMB7VWZV700/")
        );
        assert_eq!(job_cgroup("0:/system.slice/slurmd.service", 7), None);
    }
}
