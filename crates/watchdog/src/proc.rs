//! What /proc says of a process, and a way to signal it that cannot reach a recycled pid.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;

use gpu_mem_model::quoted;
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, pidfd_send_signal};

use crate::owners::Processes;

fn open(pid: u32) -> Option<Process> {
    Process::new(pid.try_into().ok()?).ok()
}

/// The processes of this host.
pub struct Host;

impl Processes for Host {
    fn parent(&self, pid: u32) -> Option<u32> {
        open(pid)?.stat().ok()?.ppid.try_into().ok()
    }

    fn is_slurmstepd(&self, pid: u32) -> bool {
        open(pid).is_some_and(|process| {
            process.uid().is_ok_and(|uid| uid == 0)
                && process.stat().is_ok_and(|stat| stat.comm == "slurmstepd")
        })
    }

    fn cgroups(&self, pid: u32) -> Vec<String> {
        let cgroups = open(pid).and_then(|process| process.cgroups().ok());
        let all = cgroups.into_iter().flatten();
        all.map(|cgroup| format!("{}:{}", cgroup.hierarchy, cgroup.pathname))
            .collect()
    }
}

/// Whether the process has mapped the ledger with this inode, as the guard does at the first CUDA
/// call. A process that is ending has no mappings left to show it, and is given the benefit.
///
/// The lines are split here because the job chooses the file names in them, and procfs's parser
/// fails on a name that is not UTF-8 and panics on a short one that starts with `/SYSV`.
pub fn has_ledger_mapped(pid: u32, inode: u64) -> bool {
    const INODE_COLUMN: usize = 4;
    let Some(maps) = open(pid).and_then(|process| process.open_relative("maps").ok()) else {
        return true;
    };
    let inode = inode.to_string();
    let is_ledger = |line: Vec<u8>| {
        line.ends_with(b"/ledger")
            && line.split(|&byte| byte == b' ').nth(INODE_COLUMN) == Some(inode.as_bytes())
    };
    let lines = BufReader::new(maps).split(b'\n');
    let mut lines = lines.map_while(Result::ok).peekable();
    lines.peek().is_none() || lines.any(is_ledger)
}

/// The job chooses this, so it is quoted.
pub fn name_of(pid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    quoted(String::from_utf8_lossy(&name).trim_end())
}

/// Writes a line to the terminal of a process, as `write` does, if it has one of its user's. A login
/// would not see the job's output.
pub fn tell_terminal(pid: u32, line: &str) -> Option<()> {
    const PSEUDO_TERMINALS: i32 = 136;
    let process = open(pid)?;
    let (PSEUDO_TERMINALS, number) = process.stat().ok()?.tty_nr() else {
        return None;
    };
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut terminal =
        File::from(rustix::fs::open(format!("/dev/pts/{number}"), flags, Mode::empty()).ok()?);
    // In a container, the number may be that of another user's terminal outside it.
    if terminal.metadata().ok()?.uid() != process.uid().ok()? {
        return None;
    }
    terminal
        .write_all(format!("\r\n{line}\r\n").as_bytes())
        .ok()
}

/// A process's open /proc folder, which serves as a pidfd also on kernels with no `pidfd_open`.
pub struct ProcessHandle(File);

impl ProcessHandle {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}")).ok().map(Self)
    }

    /// Does nothing if the process has ended.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.0, Signal::KILL);
    }
}
