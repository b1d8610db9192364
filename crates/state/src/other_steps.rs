//! The steps of jobs that have no share, by which the watchdog knows whose a process is and whether
//! its job holds the card. Each is a file `no-share.JOB.PID` in the node's folder, which that
//! slurmstepd keeps locked. It lists the UUIDs of the job's whole GPUs, one on each line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::files::{self, Lock};

const PREFIX: &str = "no-share.";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OtherStep {
    pub job: u32,
    pub stepd: u32,
    pub whole_gpus: Vec<String>,
}

/// The calling slurmstepd's record, which is removed when this is dropped.
pub struct Presence {
    path: PathBuf,
    _lock: File,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Call under the node's lock.
pub(crate) fn add_own(node: &Path, job: u32, whole_gpus: &[&str]) -> io::Result<Presence> {
    let path = node.join(format!("{PREFIX}{job}.{}", std::process::id()));
    let mut file = files::open_private(&path)?;
    file.write_all(whole_gpus.join("\n").as_bytes())?;
    // It counts from now on, so no reader can take a whole GPU for a card that the job lacks.
    rustix::fs::flock(&file, Lock::LockExclusive)?;
    Ok(Presence { path, _lock: file })
}

/// Each record's path, job and slurmstepd.
fn records(node: &Path) -> impl Iterator<Item = (PathBuf, u32, u32)> {
    files::names_in(node).into_iter().filter_map(|name| {
        let (job, stepd) = name.strip_prefix(PREFIX)?.split_once('.')?;
        Some((node.join(&name), job.parse().ok()?, stepd.parse().ok()?))
    })
}

fn is_live(path: &Path) -> bool {
    files::is_locked_against(path, Lock::NonBlockingLockShared)
}

pub(crate) fn live(node: &Path) -> Vec<OtherStep> {
    let read = |(path, job, stepd): (PathBuf, u32, u32)| {
        let text = fs::read_to_string(path).ok()?;
        Some(OtherStep {
            job,
            stepd,
            whole_gpus: text.lines().map(String::from).collect(),
        })
    };
    let live = records(node).filter(|(path, ..)| is_live(path));
    live.filter_map(read).collect()
}

/// Call under the node's lock.
pub(crate) fn sweep(node: &Path) {
    for (path, ..) in records(node).filter(|(path, ..)| !is_live(path)) {
        let _ = fs::remove_file(path);
    }
}
