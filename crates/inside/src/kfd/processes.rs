//! What each process holds on each card.
//!
//! KFD names a process by its id on the host, whichever PID namespace asks. So in another namespace,
//! the entry that has a process's id can be a stranger's.

use alloc::format;
use alloc::vec::Vec;

use super::ROOT;
use crate::files;

/// The processes that have opened KFD.
pub fn pids() -> Vec<u32> {
    files::numbers_in(&format!("{ROOT}/proc"))
}

/// Whether the calling process has the ids that KFD uses.
pub fn are_in_own_namespace() -> bool {
    /// `PROC_PID_INIT_INO`, which the kernel gives the host's namespace.
    const HOSTS: u64 = 0xefff_fffc;
    rustix::fs::stat(c"/proc/self/ns/pid").is_ok_and(|namespace| namespace.st_ino == HOSTS)
}

/// The process's bytes on each card that it can open, by the card's `gpu_id`. A card comes once more for
/// each further context that the process has made. It is empty once the process has ended.
pub fn held_by(pid: u32) -> Vec<(u32, u64)> {
    let mut held = Vec::new();
    add_figures(&format!("{ROOT}/proc/{pid}"), &mut held);
    held
}

fn add_figures(folder: &str, held: &mut Vec<(u32, u64)>) {
    for name in files::names_in(folder) {
        if let Some(gpu_id) = name.strip_prefix("vram_") {
            let figure = files::read(&format!("{folder}/{name}"));
            let bytes = figure.as_deref().and_then(parse_bytes);
            held.extend(gpu_id.parse().ok().zip(bytes));
        } else if name.starts_with("context_") {
            add_figures(&format!("{folder}/{name}"), held);
        }
    }
}

/// The kernel prints a signed count as an unsigned one, so a count that has fallen below zero is huge.
fn parse_bytes(figure: &str) -> Option<u64> {
    let count = figure.trim().parse::<u64>().ok()?.cast_signed();
    Some(count.max(0).cast_unsigned())
}

#[test]
fn a_count_below_zero_is_no_memory() {
    assert_eq!(parse_bytes("2097152\n"), Some(2 << 20));
    assert_eq!(parse_bytes("18446744073709547520\n"), Some(0));
}
