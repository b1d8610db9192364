//! Asks Slurm's accounting, through one call of `sacct`.

use std::env;
use std::hash::{BuildHasher, RandomState};

use gpu_mem_model::{Result, error};
use gpu_mem_node::programs::run;

use super::period::Period;
use crate::outcome::Outcome;

/// A job, or one of its steps.
pub struct JobOrStep {
    pub state: String,
    pub allocated: String,
    pub usage_in_max: String,
    pub admin_comment: String,
}

/// One run of a job. A job that was requeued has several.
pub struct Run {
    pub job: u32,
    /// For a name, sacct may ask the directory server once for each job.
    pub uid: u32,
    pub account: String,
    /// Seconds since 1970.
    pub start: u64,
    /// `None` while it runs.
    pub end: Option<u64>,
    pub allocated: String,
    pub admin_comment: String,
}

/// Each field ends in the delimiter, and each row then in a line end.
fn rows<'a, const N: usize>(
    output: &'a str,
    delimiter: &'a str,
) -> impl Iterator<Item = [&'a str; N]> {
    let mut fields = output.split(delimiter);
    std::iter::from_fn(move || {
        let mut row = [""; N];
        for field in &mut row {
            *field = fields.next()?;
        }
        row[0] = row[0].trim_start_matches('\n');
        Some(row)
    })
}

fn sacct<T, const N: usize>(
    selection: &[&str],
    fields: [&str; N],
    read: impl Fn([&str; N]) -> Option<T>,
) -> Outcome<Vec<T>> {
    // sacct escapes nothing, and an account or a comment can hold any text, but not one that is new.
    let delimiter = format!("\x1f{:08x}", RandomState::new().hash_one(0) as u32);
    let format = [
        &format!("--delimiter={delimiter}"),
        &format!("--format={}", fields.join(",")),
        "--noheader",
        "--parsable",
        "--noconvert",
    ];
    // With no TZ, glibc looks at that file again for each time that sacct prints: eight times as slow.
    let zone = env::var("TZ").unwrap_or_else(|_| ":/etc/localtime".to_owned());
    let command = [&format!("TZ={zone}"), "SLURM_TIME_FORMAT=%s", "sacct"];
    let output = run("env", &[&command, selection, &format].concat())?;
    Ok(rows(&output, &delimiter).filter_map(read).collect())
}

/// The job and then its steps. It is empty on a cluster with no accounting.
pub fn of_job(id: u32) -> Vec<JobOrStep> {
    let id = id.to_string();
    let fields = [
        "JobIDRaw",
        "State",
        "AllocTRES",
        "TRESUsageInMax",
        "AdminComment",
    ];
    let read = |[row_id, state, allocated, usage_in_max, admin_comment]: [&str; 5]| {
        // The id of an array's last task, or of a job's first part, selects the others too.
        (row_id.split('.').next() == Some(&id)).then(|| JobOrStep {
            state: state.to_owned(),
            allocated: allocated.to_owned(),
            usage_in_max: usage_in_max.to_owned(),
            admin_comment: admin_comment.to_owned(),
        })
    };
    sacct(&["--jobs", &id], fields, read).unwrap_or_default()
}

/// Every user's, with no steps. sacct's own `--truncate` would cost a query for each job.
pub fn runs_in(period: &Period) -> Result<Vec<Run>> {
    let selection = [
        &format!("--starttime={}", period.texts[0]),
        &format!("--endtime={}", period.texts[1]),
        // At any time in the period. Without this, jobs that only waited in it are listed too.
        "--state=RUNNING,SUSPENDED",
        "--allusers",
        "--allocations",
        "--duplicates",
    ];
    let fields = [
        "JobIDRaw",
        "UID",
        "Account",
        "Start",
        "End",
        "AllocTRES",
        "AdminComment",
    ];
    let read = |[job, uid, account, start, end, allocated, admin_comment]: [&str; 7]| {
        Some(Run {
            job: job.parse().ok()?,
            uid: uid.parse().ok()?,
            account: account.to_owned(),
            start: start.parse().ok()?,
            end: end.parse().ok(),
            allocated: allocated.to_owned(),
            admin_comment: admin_comment.to_owned(),
        })
    };
    sacct(&selection, fields, read).map_err(|cause| {
        error!(
            Request,
            "sacct cannot list the jobs of that period: {cause}",
            "see that slurmdbd answers. On a cluster with none, leave out --since to see the jobs that run now"
        )
    })
}

#[test]
fn a_field_can_hold_line_ends_and_bars() {
    let read: Vec<[&str; 2]> = rows("1#a|\n2|b#\n3##\n", "#").collect();
    assert_eq!(read, [["1", "a|\n2|b"], ["3", ""]]);
}
