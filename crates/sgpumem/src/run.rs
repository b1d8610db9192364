//! `sgpumem run`: the guard without Slurm.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use gpu_mem_limits::preload::{GUARD_FILE, Preload};
use gpu_mem_limits::{Environment, Limiter, terms};
use gpu_mem_model::size::parse_share_mib;
use gpu_mem_model::{Result, error, refuse};
use gpu_mem_node::layout::own_library;

use crate::outcome::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// The limit for the command and all its children together, such as 8G
    #[arg(long, value_name = "SIZE", value_parser = parse_share_mib, allow_hyphen_values = true)]
    limit: u64,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A command's environment: this process's own, with the changes that were made for the command.
struct CommandEnvironment<'a>(&'a mut Command);

impl Environment for CommandEnvironment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        match self.0.get_envs().find(|(changed, _)| *changed == name) {
            Some((_, value)) => value?.to_str().map(String::from),
            None => env::var(name).ok(),
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.env(name, value);
    }

    fn unset(&mut self, name: &str) {
        self.0.env_remove(name);
    }
}

fn installed_guard() -> Result<Preload> {
    let path = own_library(GUARD_FILE);
    let library = path.to_string_lossy().into_owned();
    if !path.exists() {
        refuse!(
            Installation,
            "{library} is missing",
            "install slurm-gpu-mem again"
        );
    }
    Ok(Preload { library })
}

/// It returns only if the command cannot be started.
pub fn main(Options { limit, command }: Options) -> Outcome {
    let guard = installed_guard()?;
    let (program, arguments) = (&command[0], &command[1..]);
    let mut command = Command::new(program);
    let mut environment = CommandEnvironment(&mut command);
    guard.hold(&terms::for_command(limit, &environment)?, &mut environment);
    let cause = command.args(arguments).exec();
    Err(error!(
        Request,
        "cannot run {program:?}: {cause}", "give a program that runs without sgpumem"
    )
    .into())
}
