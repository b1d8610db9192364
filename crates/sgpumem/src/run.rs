//! `sgpumem run`: the guard without Slurm.

use std::env;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use gpu_mem_ledger::{Ledger, Terms, VARIABLE};
use gpu_mem_model::node::environment::SHARE_VARIABLE;
use gpu_mem_model::preload::{GUARD_FILE, with_guard};
use gpu_mem_model::size::parse_share_mib;

use crate::Outcome;
use crate::installation::own_library;

#[derive(clap::Args)]
pub struct Options {
    /// The limit for the command and all its children together, such as 8G
    #[arg(long, value_name = "SIZE", value_parser = parse_share_mib, allow_hyphen_values = true)]
    limit: u64,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A file with no name, which ends with the command. Children reach it through the command's
/// descriptor even if they close their own, and no other user can.
fn new_ledger() -> io::Result<String> {
    const CLEAR_OF_REDIRECTIONS: i32 = 100;
    // SAFETY: a C string, and descriptors that are ours.
    unsafe {
        let file = libc::memfd_create(c"gpu-mem-ledger".as_ptr(), libc::MFD_CLOEXEC);
        let kept = libc::fcntl(file, libc::F_DUPFD, CLEAR_OF_REDIRECTIONS);
        match libc::ftruncate(kept, size_of::<Ledger>() as i64) {
            0 => Ok(format!("/proc/{}/fd/{kept}", process::id())),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub fn main(Options { limit, command }: Options) -> Outcome {
    let guard = own_library(GUARD_FILE);
    if !guard.exists() {
        Err(format!(
            "{} is missing; install slurm-gpu-mem again",
            guard.display()
        ))?;
    }
    let variable = VARIABLE.to_str()?;
    let inherited = env::var(variable).unwrap_or_default();
    let share_mib = env::var(SHARE_VARIABLE)
        .ok()
        .and_then(|mib| mib.parse().ok());
    // Slurm's step numbers have 32 bits, so this is none of theirs.
    let step = 1 << 32 | u64::from(process::id());
    let terms = match Terms::parse(&inherited) {
        // Inside a share, the command still counts against it.
        Some(outer) => Terms {
            step_mib: limit.min(outer.step_mib),
            step,
            ..outer
        }
        .to_string(),
        None => Terms {
            job_mib: limit,
            step_mib: limit.min(share_mib.unwrap_or(limit)),
            step,
            card: None,
            ledger: &new_ledger()?,
        }
        .to_string(),
    };
    let libraries =
        with_guard(env::var("LD_PRELOAD").ok().as_deref(), guard.to_str()).unwrap_or_default();
    let error = Command::new(&command[0])
        .args(&command[1..])
        .env(variable, terms)
        .env("LD_PRELOAD", libraries)
        .exec();
    Err(format!("cannot run {:?}: {error}", command[0]).into())
}
