//! With `PeakInAdminComment`, records a job's peak while it runs, so that `sgpumem usage --by` has it
//! without asking any node. slurmstepd records the final figure. This has a thread, as it waits for
//! the controller.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{io, thread};

use gpu_mem_model::report::usage::Figures;
use gpu_mem_state::job_use::JobUse;
use gpu_mem_state::records::NodeFolder;

use crate::controller::SlurmJob;
use crate::roster::read_grant;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The gap doubles after each record, so a job costs the controller little however it grows.
const FIRST_GAP: Duration = Duration::from_secs(5);
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// What the controller has of one job.
struct Recorded {
    figures: Figures,
    last_try: Instant,
    gap: Duration,
}

impl Recorded {
    fn nothing(now: Instant) -> Self {
        Self {
            figures: Figures::default(),
            last_try: now,
            gap: FIRST_GAP,
        }
    }

    fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = now - self.last_try >= self.gap;
        if is_due {
            (self.last_try, self.gap) = (now, (self.gap * 2).min(LONGEST_GAP));
        }
        is_due
    }

    fn update(&mut self, used: &JobUse) {
        if used.highest() == self.figures || !self.take_turn(Instant::now()) {
            return;
        }
        let Some(_lock) = used.folder.try_lock_comment() else {
            return;
        };
        let job = SlurmJob::find(used.grant.job);
        if job.edit_admin_comment(|comment| used.add_to_comment(comment)) {
            self.figures = used.highest();
        }
    }
}

fn record_all(node: &NodeFolder, recorded: &mut HashMap<u32, Recorded>) {
    let mut before = std::mem::take(recorded);
    for (job, folder) in node.all_jobs() {
        if !read_grant(&folder).is_some_and(|grant| grant.peak_in_admin_comment) {
            continue;
        }
        let new = || Recorded::nothing(Instant::now());
        let mut of_job = before.remove(&job).unwrap_or_else(new);
        if let Ok(Some(used)) = JobUse::read(node, job) {
            of_job.update(&used);
        }
        recorded.insert(job, of_job);
    }
}

pub fn keep_recording(node: NodeFolder) -> io::Result<()> {
    let work = move || {
        let mut recorded = HashMap::new();
        loop {
            record_all(&node, &mut recorded);
            thread::sleep(LOOK_EVERY);
        }
    };
    thread::Builder::new().spawn(work).map(drop)
}

#[test]
fn a_job_that_grows_all_the_time_is_recorded_ever_more_seldom() {
    let start = Instant::now();
    let mut recorded = Recorded::nothing(start);
    let turns: Vec<_> = (0..2000)
        .filter(|&second| recorded.take_turn(start + Duration::from_secs(second)))
        .collect();
    assert_eq!(turns, [5, 15, 35, 75, 155, 315, 635, 1235, 1835]);
}
