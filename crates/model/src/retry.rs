//! `--gpu-mem-retry`: a batch job that fails after being refused memory runs again with more.
//!
//! slurmstepd and the controller talk through the job's AdminComment, which only they can write and
//! which outlives a requeue.

use crate::report::usage::Figures;
use crate::request::Share;
use crate::{Result, refuse};

/// The option's value in MiB, in the job's environment.
pub const VARIABLE: &str = "SLURM_GPU_MEM_RETRY";
pub const MOST_RETRIES: u64 = 3;

const RETRIES_KEY: &str = "gpu_mem_retries=";
const ALLOWED_KEY: &str = "gpu_mem_allowed=";
const SHORT_KEY: &str = "gpu_mem_short=";
const QUESTION: &str = "?";

/// A command's request, as far as it bears on the option.
#[derive(Debug, Clone)]
pub struct Asking {
    pub most_mib: u64,
    pub share: Option<Share>,
    pub is_batch: bool,
    pub is_heterogeneous: bool,
    pub forbids_requeue: bool,
}

impl Asking {
    /// Refuses where the option could never do anything.
    pub fn check(self) -> Result {
        let most = self.most_mib;
        match self.share {
            _ if !self.is_batch => refuse!(
                Request,
                "--gpu-mem-retry requeues the job, which Slurm does only for batch jobs",
                "give it to sbatch, or leave it out"
            ),
            _ if self.is_heterogeneous => refuse!(
                Request,
                "--gpu-mem-retry cannot change one part of a heterogeneous job",
                "leave it out"
            ),
            _ if self.forbids_requeue => refuse!(
                Request,
                "--gpu-mem-retry requeues the job, which --no-requeue forbids",
                "leave one of them out"
            ),
            None => refuse!(
                Request,
                "--gpu-mem-retry needs a share to start from",
                "add one, as in --gres=gpu_mem:8G, without --exclusive"
            ),
            Some(Share { mib, .. }) if mib >= most => refuse!(
                Request,
                "--gpu-mem-retry allows {most} MiB, and the share has {mib} MiB already",
                "give it the largest share that the job may grow to"
            ),
            Some(_) => Ok(()),
        }
    }
}

fn value_in<'a>(comment: &'a str, key: &str) -> Option<&'a str> {
    comment.split(' ').find_map(|word| word.strip_prefix(key))
}

/// A site's own text stays as it was.
fn with_value(comment: &str, key: &str, value: Option<&str>) -> String {
    let others = comment.split(' ').filter(|word| !word.starts_with(key));
    let ours = value.map(|value| format!("{key}{value}"));
    let words: Vec<_> = others.chain(ours.as_deref()).collect();
    words.join(" ").trim_start().to_owned()
}

/// The comment with which slurmstepd asks for the largest share that the job may have.
pub fn with_question(comment: &str) -> String {
    with_value(comment, ALLOWED_KEY, Some(QUESTION))
}

pub fn has_question(comment: &str) -> bool {
    value_in(comment, ALLOWED_KEY) == Some(QUESTION)
}

pub fn with_answer(comment: &str, allowed_mib: u64) -> String {
    with_value(comment, ALLOWED_KEY, Some(&allowed_mib.to_string()))
}

pub fn with_retries(comment: &str, count: u64) -> String {
    with_value(comment, RETRIES_KEY, Some(&count.to_string()))
}

/// A run that has failed. Sizes are as in the request: for each card, or for each task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failure {
    pub share_mib: u64,
    pub needed_mib: u64,
    /// By the option.
    pub most_mib: u64,
    /// By the cards in the job's reach and by its user's limits.
    pub allowed_mib: Option<u64>,
    pub retries: u64,
}

/// What a job needed in the units of its request, if that is more than it had. `tasks_on_card` is 1
/// unless the size is each task's.
pub fn shortage(figures: Figures, share_mib: u64, tasks_on_card: u64) -> Option<u64> {
    Some(figures.enough().div_ceil(tasks_on_card.max(1))).filter(|&needed| needed > share_mib)
}

/// Any of a job's nodes notes its shortage for the one that runs the script.
pub fn with_shortage(comment: &str, needed_mib: Option<u64>) -> String {
    let highest = needed_mib.max(shortage_in(comment, 0));
    with_value(
        comment,
        SHORT_KEY,
        highest.map(|mib| mib.to_string()).as_deref(),
    )
}

/// That of an earlier run is within the present share.
pub fn shortage_in(comment: &str, share_mib: u64) -> Option<u64> {
    let needed: u64 = value_in(comment, SHORT_KEY)?.parse().ok()?;
    (needed > share_mib).then_some(needed)
}

impl Failure {
    pub fn new(share_mib: u64, needed_mib: u64, most_mib: u64, comment: &str) -> Self {
        let figure = |key| value_in(comment, key)?.parse().ok();
        Self {
            share_mib,
            needed_mib,
            most_mib,
            allowed_mib: figure(ALLOWED_KEY),
            retries: figure(RETRIES_KEY).unwrap_or(0),
        }
    }

    /// The next run's share, or why there is none. A program stops at its first refusal, and so shows
    /// only the least that it needs. So the share at least doubles, and the last try has all that it may.
    pub fn next_share_mib(self) -> std::result::Result<u64, String> {
        let (needed, most) = (self.needed_mib, self.most_mib);
        let allowed = match self.allowed_mib {
            _ if self.retries >= MOST_RETRIES => {
                return Err(format!("it has been tried again {MOST_RETRIES} times"));
            }
            _ if needed > most => return Err(format!("--gpu-mem-retry allows only {most} MiB")),
            None => return Err("the controller did not say how large a share it may have".into()),
            Some(allowed) if needed > allowed => {
                return Err(format!(
                    "the GPUs in its reach and your limits allow only {allowed} MiB"
                ));
            }
            Some(allowed) => allowed.min(most),
        };
        if self.retries + 1 == MOST_RETRIES {
            return Ok(allowed);
        }
        Ok((needed + needed / 10).max(2 * self.share_mib).min(allowed))
    }
}
