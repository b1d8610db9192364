//! What the watchdog asks of the controller, through Slurm's commands. Failures are logged.

use gpu_mem_node::programs;

/// Each has a suffix and no width, to which `squeue` would cut it. A site's comment may hold spaces
/// and line ends, so it is last, and has a suffix that no text has.
const FIELDS: &str = "JobID: ,JobArrayID: ,StateCompact: ,HetJobID: ,admin_comment:\x1e";
const END_OF_ROW: &str = "\x1e\n";

#[derive(Debug, PartialEq, Eq)]
struct Row {
    /// Such as `7_2` or `7+1`. One task of an array has the id of the whole array, which to scancel
    /// and scontrol means every task.
    name: String,
    /// For a part of a heterogeneous job, the first part, which has the batch script and its output.
    leader: Option<u32>,
    admin_comment: String,
}

pub struct SlurmJob {
    id: u32,
    row: Option<Row>,
}

fn run(program: &str, arguments: &[&str]) -> Option<String> {
    programs::run(program, arguments)
        .inspect_err(|error| eprintln!("{program} failed: {error}"))
        .ok()
}

/// The rows of a job, with those of the rest of its array or heterogeneous job.
fn squeue(job: u32, fields: &str) -> Option<String> {
    let id = job.to_string();
    run("squeue", &["-hr", "-t", "all", "-j", &id, "-O", fields])
}

/// It is empty for a job that has none. Where accounts are not enforced it is any text of the user's,
/// so it is kept out of the rows that decide what to cancel.
pub fn account_of(job: u32) -> Option<String> {
    let (queue, id) = (squeue(job, "JobID: ,Account:\x1e")?, format!("{job} "));
    let mut rows = queue.split(END_OF_ROW);
    let account = rows.find_map(|row| row.strip_prefix(&id))?;
    Some(unless_null(account))
}

fn unless_null(field: &str) -> String {
    if field == "(null)" { "" } else { field }.to_owned()
}

/// Tasks of an array that wait also have the array's id.
fn find_row(job: u32, queue: &str) -> Option<Row> {
    queue.split(END_OF_ROW).find_map(|line| {
        let columns: Vec<_> = line.splitn(5, ' ').collect();
        let [id, name, state, leader, comment] = columns[..] else {
            return None;
        };
        (id.parse() == Ok(job) && state != "PD").then(|| Row {
            name: name.to_owned(),
            leader: leader.parse().ok(),
            admin_comment: unless_null(comment),
        })
    })
}

impl SlurmJob {
    pub fn find(id: u32) -> Self {
        let row = squeue(id, FIELDS).and_then(|queue| find_row(id, &queue));
        if row.is_none() {
            eprintln!(
                "squeue did not list job {id}, so it can be neither cancelled nor given a comment"
            );
        }
        Self { id, row }
    }

    pub fn notify(&self, line: &str) {
        let leader = self.row.as_ref().and_then(|row| row.leader);
        run(
            "scontrol",
            &["notify", &leader.unwrap_or(self.id).to_string(), line],
        );
    }

    /// The controller can only replace the comment. Returns whether it has.
    pub fn edit_admin_comment(&self, edit: impl FnOnce(&str) -> String) -> bool {
        self.row.as_ref().is_some_and(|row| {
            let job = format!("JobId={}", row.name);
            let comment = format!("AdminComment={}", edit(&row.admin_comment));
            run("scontrol", &["update", &job, &comment]).is_some()
        })
    }

    pub fn cancel(&self) {
        if let Some(row) = &self.row {
            run("scancel", &[&row.name]);
        }
    }
}

#[test]
fn a_job_is_found_among_the_tasks_of_its_array_and_the_parts_of_its_job() {
    let queue = "7 7_3 PD N/A (null)\x1e\n8 7_1 R N/A (null)\x1e\n7 7_2 R N/A a \nb\x1e\n10 9+1 R 9 (null)\x1e\n";
    let row = |name: &str, leader, comment: &str| {
        Some(Row {
            name: name.to_owned(),
            leader,
            admin_comment: comment.to_owned(),
        })
    };
    assert_eq!(find_row(7, queue), row("7_2", None, "a \nb"));
    assert_eq!(find_row(10, queue), row("9+1", Some(9), ""));
    assert_eq!(find_row(7, "7 7_3 PD N/A (null)\x1e\n"), None);
}
