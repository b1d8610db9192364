//! `sgpumem`: sets up, checks, shows and enforces GPU memory shares.

mod check;
mod config;
mod container_hook;
mod host;
mod installation;
mod limits;
mod outcome;
mod proposal;
mod run;
mod slurm;
mod status;
mod usage;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use outcome::Outcome;

/// Sets up, checks, shows and enforces GPU memory shares under Slurm
#[derive(Parser)]
#[command(name = "sgpumem", version)]
enum Command {
    /// Print what to add to slurm.conf and gres.conf for this node
    Config(config::Options),
    /// Say what is wrong with the setup, or why a job waits
    Check(check::Options),
    /// Print the limits and billing weights for shares that match those for GPUs
    Limits(limits::Options),
    /// Show each card, and who holds what of it
    Status(status::Options),
    /// Show a job's GPU memory use against its request
    Usage(usage::Options),
    /// End what takes a job over its share (run as root on each node)
    Watch(watch::Options),
    /// Run a command under a GPU memory limit, without Slurm
    Run(run::Options),
    /// Carry the job's share into a container (run by the container's runtime)
    #[command(subcommand)]
    ContainerHook(container_hook::Runtime),
    /// Ask the GPU driver for the watchdog
    #[command(hide = true, name = gpu_mem_watchdog::SAMPLER_COMMAND)]
    ServeSamples { node: String },
    /// Write the man pages and shell completions under a share folder
    #[command(hide = true)]
    WriteManuals { share: PathBuf },
}

fn write_manuals(share: &Path) -> Outcome {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Command::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "sgpumem"),
        (Shell::Zsh, "zsh/vendor-completions", "_sgpumem"),
        (Shell::Fish, "fish/vendor_completions.d", "sgpumem.fish"),
    ] {
        clap_complete::generate(
            shell,
            &mut Command::command(),
            "sgpumem",
            &mut fs::File::create(folder(place)?.join(name))?,
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    let command = Command::parse();
    if !matches!(command, Command::Watch(_)) {
        // A closed pipe then ends the program quietly, as it does `sinfo`.
        sigpipe::reset();
    }
    let outcome = match command {
        Command::Config(options) => config::main(options),
        Command::Check(options) => check::main(options),
        Command::Limits(options) => limits::main(options),
        Command::Status(options) => status::main(options),
        Command::Usage(options) => usage::main(options),
        Command::Watch(options) => watch::main(options),
        Command::Run(options) => run::main(options),
        Command::ContainerHook(runtime) => container_hook::main(runtime),
        Command::ServeSamples { node } => {
            gpu_mem_watchdog::serve_samples(&node).map_err(Into::into)
        }
        Command::WriteManuals { share } => write_manuals(&share),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("sgpumem: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
