//! Slurm's own commands.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::layout::slurm_path;

/// Runs one of Slurm's programs, and gives its output or what it said was wrong.
pub fn run(program: &str, arguments: &[&str]) -> Result<String, Box<dyn Error>> {
    let output = Command::new(program)
        .args(arguments)
        .env("PATH", slurm_path())
        .stdin(Stdio::null())
        .output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}

/// The same, for a program that may wait long for a daemon.
pub fn run_within(
    limit: Duration,
    program: &str,
    arguments: &[&str],
) -> Result<String, Box<dyn Error>> {
    let seconds = limit.as_secs().to_string();
    let line = [
        &["--foreground", "--signal=KILL", &seconds, program],
        arguments,
    ]
    .concat();
    run("timeout", &line).map_err(|said| match said.to_string().as_str() {
        "" => format!("{program} gave no answer in {seconds} seconds").into(),
        _ => said,
    })
}
