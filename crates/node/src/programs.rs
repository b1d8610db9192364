//! Slurm's own commands.

use std::env;
use std::error::Error;
use std::process::{Command, Stdio};

/// Runs one of Slurm's programs, and gives its output or what it said was wrong.
pub fn run(program: &str, arguments: &[&str]) -> Result<String, Box<dyn Error>> {
    let path = format!(
        "{}:/usr/local/sbin:/usr/sbin",
        env::var("PATH").unwrap_or_default()
    );
    let output = Command::new(program)
        .args(arguments)
        .env("PATH", path)
        .stdin(Stdio::null())
        .output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}
