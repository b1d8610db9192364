//! What was found, and how it is printed.

use crate::Outcome;

/// In this order, as the controller keeps the card sizes of the first registration that it gets.
pub const RESTART_ALL: &str =
    "stop slurmd on the nodes, restart slurmctld, and start slurmd again; running jobs go on";
pub const RESTART_SLURMD: &str = "restart slurmd on the node";
pub const RESTART_CONTROLLER: &str =
    "restart slurmctld; `scontrol reconfigure` is not enough before Slurm 23.11";

#[derive(PartialEq, Eq)]
pub struct Finding {
    is_fault: bool,
    place: String,
    cause: String,
    fix: String,
    then: String,
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// Something that keeps a node from running, or from keeping its promises.
    pub fn fault(
        &mut self,
        place: impl ToString,
        cause: impl ToString,
        fix: impl ToString,
        then: &str,
    ) {
        self.add(
            true,
            place.to_string(),
            cause.to_string(),
            fix.to_string(),
            then,
        );
    }

    /// Something that runs safely, and is probably not what was meant.
    pub fn warning(
        &mut self,
        place: impl ToString,
        cause: impl ToString,
        fix: impl ToString,
        then: &str,
    ) {
        self.add(
            false,
            place.to_string(),
            cause.to_string(),
            fix.to_string(),
            then,
        );
    }

    /// A refusal from the plugins' own rules, which reads "cause; fix".
    pub fn refusal(&mut self, place: impl ToString, refusal: impl ToString, then: &str) {
        let refusal = refusal.to_string();
        let (cause, fix) = refusal
            .split_once("; ")
            .unwrap_or((&refusal, "mend that line"));
        self.fault(place, cause, fix, then);
    }

    fn add(&mut self, is_fault: bool, place: String, cause: String, fix: String, then: &str) {
        let finding = Finding {
            is_fault,
            place,
            cause,
            fix,
            then: then.to_owned(),
        };
        // One line serves many nodes.
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    pub fn faults(&self) -> usize {
        self.0.iter().filter(|finding| finding.is_fault).count()
    }

    pub fn finish(self, scope: Option<&str>) -> Outcome {
        // Config files and nodes' reasons may hold anything.
        let plain = |text: &str| {
            text.replace(|c: char| c.is_control() && c != '\n', "?")
                .replace('\n', "\n        ")
        };
        for Finding {
            is_fault,
            place,
            cause,
            fix,
            then,
        } in &self.0
        {
            let kind = if *is_fault { "fault" } else { "warning" };
            println!(
                "{kind}: {}: {}\n   fix: {}",
                plain(place),
                plain(cause),
                plain(fix)
            );
            if !then.is_empty() {
                println!("  then: {then}");
            }
        }
        match (self.faults(), scope) {
            (0, Some(scope)) => println!("No fault found in {scope}."),
            (0, None) => {}
            (faults, _) => Err(format!("{faults} fault(s) found"))?,
        }
        Ok(())
    }
}
