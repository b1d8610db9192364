//! What was found, and how it is printed.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use gpu_mem_model::config::edit::Edit;
use gpu_mem_model::config::examine::Finding;
use gpu_mem_model::config::mend::Mending;
use gpu_mem_model::{Change, Error, Kind};

use crate::outcome::Outcome;

/// In this order, as the controller drains a node that reports less than slurm.conf has.
pub const RESTART_ALL: &str = "stop slurmd on the nodes, restart slurmctld, and start slurmd again";

const DRAIN_AND_RESTART: &str = "if the number or the types of the node's GPUs change, drain it and let its \
     GPU jobs end, as Slurm would kill them. Stop slurmd on it, restart slurmctld, and start slurmd again";

#[derive(Default)]
pub struct Findings {
    found: Vec<Finding>,
    seen: HashSet<Finding>,
    faults: usize,
    statements: Vec<String>,
    mending: Mending,
}

/// What must follow a fix for it to take effect.
fn next_step(error: &Error) -> Option<&'static str> {
    match (error.kind, error.change.as_deref()) {
        (Kind::Daemon | Kind::Request | Kind::NeverFits, _) => None,
        (Kind::OwnSetting, _) => Some("restart slurmd and sgpumem-watch on each node"),
        (Kind::Driver, _) => Some("restart slurmd on the node"),
        (Kind::ClusterSetting, Some(Change::SetKey("CliFilterPlugins" | "DefMemPerCPU", _))) => {
            Some("run `scontrol reconfigure`")
        }
        (_, Some(Change::DescribeCards)) => Some(DRAIN_AND_RESTART),
        _ => Some(RESTART_ALL),
    }
}

/// Config files and nodes' reasons may hold anything.
fn plain(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n', "?");
    text.replace('\n', "\n        ")
}

fn write_error(out: &mut impl Write, label: &str, error: &Error) -> io::Result<()> {
    let place = error
        .place
        .as_ref()
        .map_or(String::new(), |place| format!("{place}: "));
    writeln!(out, "{label}: {}", plain(&(place + &error.cause)))?;
    writeln!(out, "   fix: {}", plain(&error.fix))?;
    next_step(error).map_or(Ok(()), |step| writeln!(out, "  then: {step}"))
}

impl Findings {
    /// Something that keeps a node from running, or from keeping its promises.
    pub fn fault(&mut self, error: Error) {
        self.add(Finding {
            is_fault: true,
            error,
        });
    }

    /// Something that runs safely, and is probably not what was meant.
    pub fn warning(&mut self, error: Error) {
        self.add(Finding {
            is_fault: false,
            error,
        });
    }

    /// How things stand, whether or not that is wrong.
    pub fn statement(&mut self, text: String) {
        self.statements.push(text);
    }

    pub fn add(&mut self, finding: Finding) {
        if self.seen.insert(finding.clone()) {
            self.faults += usize::from(finding.is_fault);
            self.found.push(finding);
        }
    }

    pub fn has_faults(&self) -> bool {
        self.faults > 0
    }

    pub fn set_mending(&mut self, mending: Mending) {
        self.mending = mending;
    }

    /// Prints all of it. `scope` names what was checked, for when there is no fault.
    pub fn finish(self, scope: Option<&str>) -> Outcome {
        let mut out = BufWriter::new(io::stdout().lock());
        for text in &self.statements {
            writeln!(out, "{}", plain(text))?;
        }
        for Finding { is_fault, error } in &self.found {
            write_error(&mut out, if *is_fault { "fault" } else { "warning" }, error)?;
        }
        if !self.mending.hidden_faults.is_empty() {
            writeln!(out, "\nOnce those are mended, these would show:")?;
        }
        for error in &self.mending.hidden_faults {
            write_error(&mut out, "fault", error)?;
        }
        if !self.mending.edits.is_empty() {
            writeln!(
                out,
                "\nOne way to mend the files, by their present line numbers:"
            )?;
        }
        for edit in &self.mending.edits {
            let text = match edit {
                Edit::Replace { old, new } => format!("{}: replace with: {new}", old.span()),
                Edit::Remove(old) => format!("{}: remove", old.span()),
                Edit::Add { file, new } => format!("{}: add: {new}", file.display()),
            };
            writeln!(out, "  {}", plain(&text))?;
        }
        if let (0, Some(scope)) = (self.faults, scope) {
            writeln!(out, "No fault found in {scope}.")?;
        }
        out.flush()?;
        match self.faults {
            0 => Ok(()),
            faults => Err(format!("{faults} fault(s) found").into()),
        }
    }
}
