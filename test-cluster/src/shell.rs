//! Runs scripts on a cluster, as a user or as root, and waits for their effects.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Job;

/// Only a failing test waits this long.
const WAIT_LIMIT: Duration = Duration::from_secs(180);

/// Waits until `probe` gives a value. `what` names the condition, for the message if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    poll(|| probe().ok_or_else(|| what.to_owned()))
}

/// Calls `probe` at growing intervals until it succeeds. Its error completes "gave up waiting until".
#[track_caller]
fn poll<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(what) => assert!(start.elapsed() < WAIT_LIMIT, "gave up waiting until {what}"),
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(60), Duration::from_secs(1)));
    }
}

/// A script that has run, with its output trimmed.
#[derive(Debug)]
pub struct Ran {
    pub script: String,
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Runs `shell SCRIPT`, where `shell` ends in `bash -c`.
    pub fn run(mut shell: Command, script: &str) -> Self {
        let output = shell
            .arg(script)
            .stdin(Stdio::null())
            .output()
            .expect("cannot start a shell");
        Self {
            script: script.to_owned(),
            success: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).trim().to_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "failed: {self:#?}");
        self.stdout
    }

    /// The command must fail, and say `words`.
    #[track_caller]
    pub fn refused(&self, words: &str) {
        assert!(
            !self.success && self.stderr.contains(words),
            "expected {words:?}: {self:#?}"
        );
    }
}

/// A cluster on which a scenario can run scripts. The scripts are for bash.
pub trait Hosts: Sized {
    /// Runs a script as an ordinary user, in a folder that every node shares.
    fn user(&self, script: &str) -> Ran;

    /// Runs a script as root, in the same folder.
    fn admin(&self, script: &str) -> Ran;

    /// Submits a job that records its environment and runs until it is told to finish.
    #[track_caller]
    fn submit(&self, options: &str) -> Job<'_, Self> {
        Job::submit(self, options, "")
    }

    /// The same, running `script` first.
    #[track_caller]
    fn submit_script(&self, options: &str, script: &str) -> Job<'_, Self> {
        Job::submit(self, options, script)
    }

    /// The named variables as a task of `srun OPTIONS` sees them, a line for each task.
    #[track_caller]
    fn srun_sees(&self, options: &str, variables: &[&str]) -> String {
        let values: Vec<_> = variables
            .iter()
            .map(|name| format!("${{{name}-unset}}"))
            .collect();
        let values = values.join(" ");
        self.user(&format!(
            "set -o pipefail; srun {options} sh -c 'echo {values}' | sort"
        ))
        .ok()
    }

    /// Waits until a command succeeds and prints something.
    #[track_caller]
    fn wait_for(&self, script: &str) -> String {
        poll(|| match self.admin(script) {
            ran if ran.success && !ran.stdout.is_empty() => Ok(ran.stdout),
            ran => Err(format!("this prints something: {ran:#?}")),
        })
    }

    /// The time limit starts again whenever the queue shrinks.
    #[track_caller]
    fn wait_for_empty_queue(&self) {
        let length = || {
            self.wait_for("set -o pipefail; squeue -h | wc -l")
                .parse::<usize>()
                .unwrap()
        };
        let mut left = length();
        while left > 0 {
            left = eventually("a job ends", || Some(length()).filter(|&now| now < left));
        }
    }

    /// Waits until the scheduler has begun and finished a pass. That takes two, as one may be under way.
    #[track_caller]
    fn wait_for_scheduler(&self) {
        let passes = || {
            self.wait_for("sdiag | awk '/Total cycles/ { print $3; exit }'")
                .parse::<u64>()
                .unwrap()
        };
        let before = passes();
        eventually("the scheduler has run", || {
            (passes() > before + 1).then_some(())
        });
    }
}
