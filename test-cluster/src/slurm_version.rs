//! The version of the installed Slurm, for scenarios that depend on it.

use std::io::{self, Write};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use crate::sandbox::slurm_prefix;

/// Such as `22.05.8`.
static INSTALLED: LazyLock<String> = LazyLock::new(|| {
    let output = Command::new(format!("{}/sbin/slurmd", slurm_prefix()))
        .arg("-V")
        .output()
        .expect("no slurmd under SLURM_PREFIX");
    let name_and_version = String::from_utf8_lossy(&output.stdout);
    let version = name_and_version.split_whitespace().last();
    version.expect("`slurmd -V` printed nothing").to_owned()
});

/// Compares the installed Slurm with a version such as `23.11` or `23.11.5`.
pub fn slurm_is_at_least(version: &str) -> bool {
    numbers(&INSTALLED) >= numbers(version)
}

fn numbers(version: &str) -> Vec<u32> {
    version
        .split('.')
        .map(|number| number.parse().expect("a version"))
        .collect()
}

/// Says that the running scenario, or a part of it, does not apply to the installed Slurm.
/// libtest cannot skip a test once it has started, so it still counts the scenario as passed.
pub fn skipped(what_and_why: &str) {
    // libtest names each test's thread after the test.
    let thread = thread::current();
    let scenario = thread.name().unwrap_or("a scenario");
    let line = format!(
        "SKIPPED on Slurm {}: {scenario}: {what_and_why}\n",
        *INSTALLED
    );
    // libtest hides what a passing test prints with `eprintln!`, but not a direct write.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
