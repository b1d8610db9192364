//! `measure-use FILE COMMAND...` runs a command, samples what NVML says that its processes hold,
//! and writes the largest figures to FILE as JSON: `peak_mib`, and under the guard `unseen_mib`,
//! by which NVML's figure passed the guard's count. Each is `null` if it was never measured.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, iter, thread};

use gpu_mem_ledger::{Terms, VARIABLE};
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_state::process::name_and_parent;
use gpu_mem_vendor::Driver;

const INTERVAL: Duration = Duration::from_millis(20);

/// `None` while NVML lists no descendant of this process.
fn used_by_descendants(driver: &Driver) -> Option<u64> {
    let parent = |pid| name_and_parent(pid).map(|(_, parent)| parent);
    let is_descendant =
        |pid| iter::successors(parent(pid), |&pid| parent(pid)).any(|above| above == process::id());
    // A process leaves the ledger as it exits, a little before the driver has freed its memory.
    let is_running = |pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    let (uses, _) = driver.processes();
    uses.iter()
        .filter(|listed| is_descendant(listed.pid) && is_running(listed.pid))
        .map(|listed| listed.bytes)
        .reduce(u64::saturating_add)
}

fn guards_ledger() -> Option<LedgerFile> {
    let text = env::var(VARIABLE.to_str().ok()?).ok()?;
    let terms = Terms::parse(&text).expect("the guard's terms");
    Some(LedgerFile::open(Path::new(terms.ledger)).expect("the guard's ledger"))
}

fn json_mib(bytes: Option<u64>) -> String {
    bytes.map_or("null".to_owned(), |bytes| {
        bytes.div_ceil(1 << 20).to_string()
    })
}

fn main() {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [file, program, rest @ ..] = &arguments[..] else {
        panic!("usage: measure-use FILE COMMAND...");
    };
    let driver = Driver::open().unwrap().expect("there is no NVIDIA driver");
    let ledger = guards_ledger();
    let counted = || ledger.as_ref().map_or(0, |ledger| ledger.read().now);
    let mut command = Command::new(program).args(rest).spawn().unwrap();
    let (mut peak, mut unseen) = (None, None);
    let status = loop {
        if let Some(status) = command.try_wait().unwrap() {
            break status;
        }
        let (before, used, after) = (counted(), used_by_descendants(&driver), counted());
        peak = peak.max(used);
        // The count is 0 while the first context is being made, which is not growth.
        if before > 0 {
            unseen = unseen.max(used.map(|used| used.saturating_sub(before.max(after))));
        }
        thread::sleep(INTERVAL);
    };
    let (peak, unseen) = (json_mib(peak), json_mib(unseen));
    let figures = format!(r#"{{"peak_mib": {peak}, "unseen_mib": {unseen}}}"#);
    fs::write(file, figures).unwrap();
    let as_a_shell_would = status.code().or(status.signal().map(|signal| 128 + signal));
    process::exit(as_a_shell_would.unwrap_or(1));
}
