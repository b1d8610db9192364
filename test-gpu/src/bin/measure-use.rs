//! `measure-use FILE COMMAND...` runs a command, samples what the driver says that its processes hold,
//! and writes the largest figures to FILE as JSON: `peak_mib`, and under the guard `unseen_mib`,
//! by which the driver's figure passed the guard's count. Each is `null` if it was never measured.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, iter, thread};

use gpu_mem_ledger::terms::{CardTerms, Terms, VARIABLE};
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_state::ledger::LedgerFile;
use gpu_mem_vendor::Driver;
use procfs::process::Process;

const INTERVAL: Duration = Duration::from_millis(20);

/// `None` while the driver lists no descendant of this process.
fn used_by_descendants(driver: &Driver) -> Option<u64> {
    let parent = |pid: u32| Some(Process::new(pid as i32).ok()?.stat().ok()?.ppid as u32);
    let is_descendant =
        |pid| iter::successors(parent(pid), |&pid| parent(pid)).any(|above| above == process::id());
    // A process leaves the ledger as it exits, a little before the driver has freed its memory.
    let is_running = |pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    let uses = driver.processes().processes;
    uses.iter()
        .filter(|listed| is_descendant(listed.pid) && is_running(listed.pid))
        .map(|listed| listed.bytes)
        .reduce(u64::saturating_add)
}

/// One for each card of the share, and none without the guard.
fn guards_ledgers() -> Vec<LedgerFile> {
    let Ok(text) = env::var(&*VARIABLE.to_string_lossy()) else {
        return Vec::new();
    };
    let terms: Terms = text.parse().expect("the guard's terms");
    let open = |card: CardTerms| LedgerFile::open(Path::new(&card.ledger?)).unwrap();
    let ledgers: Option<_> = terms.cards.into_iter().map(open).collect();
    ledgers.expect("the guard's ledgers")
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
    let found = gpu_mem_vendor::discover([].into(), GpuMemConf::default().driver_timeout);
    let found = found.unwrap().expect("there is no driver");
    let driver = Driver::open(&found.0.iter().map(|device| device.maker).collect());
    let ledgers = guards_ledgers();
    let counted = || ledgers.iter().map(|ledger| ledger.read().now).sum::<u64>();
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
