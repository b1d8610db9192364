//! Each job's user and account, for the metrics. The account comes from the controller, as a job
//! can put anything in its environment. Either lookup can be slow, so they have a thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use gpu_mem_state::records::NodeFolder;

use crate::controller;
use crate::decision::INTERVAL;
use crate::roster::read_grant;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct JobNames {
    pub user: Option<String>,
    pub account: Option<String>,
}

/// By job, with the time of its last lookup.
type Known = HashMap<u32, (JobNames, Instant)>;

#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<Known>>);

impl Names {
    pub fn of(&self, job: u32) -> JobNames {
        let names = self.with(|known| known.get(&job).cloned());
        names.map(|(names, _)| names).unwrap_or_default()
    }

    pub fn keep_up_to_date(&self, node: NodeFolder) -> io::Result<()> {
        let names = self.clone();
        let work = move || {
            loop {
                names.update(&node);
                thread::sleep(INTERVAL);
            }
        };
        thread::Builder::new().spawn(work).map(drop)
    }

    /// The lock is never held during a lookup.
    fn with<T>(&self, action: impl FnOnce(&mut Known) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn is_due(&self, job: u32) -> bool {
        self.with(|known| {
            known.get(&job).is_none_or(|(names, asked)| {
                let lacks_one = names.user.is_none() || names.account.is_none();
                lacks_one && asked.elapsed() >= ASK_AGAIN_AFTER
            })
        })
    }

    fn update(&self, node: &NodeFolder) {
        let jobs: HashMap<_, _> = node.all_jobs().into_iter().collect();
        self.with(|known| known.retain(|job, _| jobs.contains_key(job)));
        for (&job, folder) in jobs.iter().filter(|(job, _)| self.is_due(**job)) {
            let Some(grant) = read_grant(folder) else {
                continue;
            };
            let user = uzers::get_user_by_uid(grant.user);
            let names = JobNames {
                user: user.map(|user| user.name().to_string_lossy().into_owned()),
                account: self.of(job).account.or_else(|| controller::account_of(job)),
            };
            self.with(|known| known.insert(job, (names, Instant::now())));
        }
    }
}
