//! A batch job that holds its allocation until the scenario ends it.

use crate::cgroups::Cgroups;
use crate::{Hosts, eventually};

/// The end of every job's script: it saves its pid and environment in ID.pid and ID.env,
/// and waits for ID.finish. It pauses on a pipe that stays empty, as `sleep` would cost a process each time.
const RECORD_AND_WAIT: &str =
    "echo $$ >$SLURM_JOB_ID.pid; env >$SLURM_JOB_ID.tmp; mv $SLURM_JOB_ID.tmp $SLURM_JOB_ID.env
until [ -e $SLURM_JOB_ID.finish ]; do read -t 0.1 || :; done <> <(:)";

pub struct Job<'a, H> {
    hosts: &'a H,
    pub id: String,
}

impl<'a, H: Hosts> Job<'a, H> {
    #[track_caller]
    pub(crate) fn submit(hosts: &'a H, options: &str, script: &str) -> Self {
        let sbatch = format!(
            "sbatch --parsable {options} <<'END'\n#!/bin/bash\n{script}\n{RECORD_AND_WAIT}\nEND"
        );
        Self {
            hosts,
            id: hosts.user(&sbatch).ok(),
        }
    }

    /// One of `squeue`'s fields, such as `%T`.
    #[track_caller]
    pub fn field(&self, format: &str) -> String {
        self.hosts.wait_for(&format!(
            "squeue -h -t all -j {} -o '{format}' | head -n 1",
            self.id
        ))
    }

    /// Waits until the job's own script has run.
    #[track_caller]
    pub fn runs(&self) -> &Self {
        eventually(&format!("job {} runs", self.id), || {
            let state = self.field("%T");
            let has_started = || {
                self.hosts
                    .admin(&format!("test -e {}.env", self.id))
                    .success
            };
            let alive = ["PENDING", "CONFIGURING", "RUNNING"].contains(&state.as_str());
            assert!(alive, "job {} is {state}: {}", self.id, self.output());
            (state == "RUNNING" && has_started()).then_some(())
        });
        self
    }

    /// Waits until the scheduler has looked at the job and left it pending.
    #[track_caller]
    pub fn waits(&self) -> &Self {
        eventually(&format!("job {} is held back", self.id), || {
            let seen = self.field("%T %r");
            assert!(
                seen.starts_with("PENDING"),
                "job {} should wait, and is {seen}",
                self.id
            );
            (seen != "PENDING None").then_some(())
        });
        self
    }

    /// A variable of the job's script. Waits until the job runs.
    #[track_caller]
    pub fn variable(&self, name: &str) -> Option<String> {
        let env = self
            .runs()
            .hosts
            .admin(&format!("cat {}.env", self.id))
            .ok();
        let mut pairs = env.lines().filter_map(|line| line.split_once('='));
        pairs
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.to_owned())
    }

    /// Its `CUDA_VISIBLE_DEVICES`.
    #[track_caller]
    pub fn card(&self) -> String {
        self.variable("CUDA_VISIBLE_DEVICES")
            .expect("the job has no GPU")
    }

    /// What the job has printed so far, but for srun's word that a step had to wait for the last one's end.
    pub fn output(&self) -> String {
        self.hosts
            .admin(&format!(
                "grep -aviE '^srun: .*step creat(ed|ion .*retrying)' slurm-{}.out",
                self.id
            ))
            .stdout
    }

    /// Waits for a line of the job's output that has these words.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        eventually(&format!("job {} says {words:?}", self.id), || {
            self.output()
                .lines()
                .find(|line| line.contains(words))
                .map(String::from)
        })
    }

    /// Moves a process into the cgroups of the job's script, of either version.
    #[track_caller]
    pub fn adopt(&self, pid: &str) {
        let mounts = Cgroups::choose(true).mount_point();
        let script = format!("$(cat {}.pid)", self.runs().id);
        self.hosts
            .admin(&format!(
                "find {mounts} -path '*/step_batch/*' -name cgroup.procs | xargs grep -lx {script} |
                   while read -r file; do echo {pid} >$file && echo moved; done | grep moved"
            ))
            .ok();
    }

    /// Lets the job's script end, and waits until Slurm has the job as completed.
    #[track_caller]
    pub fn finish(&self) {
        self.runs()
            .hosts
            .admin(&format!("touch {}.finish", self.id))
            .ok();
        self.reaches("COMPLETED");
    }

    #[track_caller]
    pub fn cancel(&self) {
        self.hosts.user(&format!("scancel {}", self.id)).ok();
        self.reaches("CANCELLED");
    }

    /// Waits until `squeue` shows this state.
    #[track_caller]
    pub fn reaches(&self, state: &str) {
        eventually(&format!("job {} is {state}", self.id), || {
            (self.field("%T") == state).then_some(())
        });
    }
}
