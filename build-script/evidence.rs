//! Checks slurm-headers/ against the Slurm that is at hand: its source, or its debug information.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use abi_check::{Compiler, Headers, Report, Result, SourceTree};

/// Between them these define all that slurm-headers/ declares. The plugins are there for their hooks.
const PROGRAMS: [&str; 3] = ["sbin/slurmctld", "sbin/slurmd", "sbin/slurmstepd"];
const LIBRARIES: [&str; 4] = [
    "libslurmfull.so",
    "gres_gpu.so",
    "job_submit_require_timelimit.so",
    "cli_filter_syslog.so",
];

#[derive(Default)]
struct Evidence {
    /// Whether all was checked, so that the release need not be listed in release.h.
    is_complete: bool,
    /// Why not.
    shortfall: String,
    offsets: Option<String>,
}

/// C to compile in place of slurm-headers/offsets.c, if Slurm's own numbers are to be had. An error
/// means that the plugins would not work in this Slurm, or that nothing shows that they would.
pub fn checked_offsets(include: &Path) -> Result<Option<String>> {
    let version = script("slurm-version", Some(include))?;
    let compiler = cc::Build::new()
        .cargo_metadata(false)
        .try_get_compiler()?
        .to_command();
    let words = [compiler.get_program()]
        .into_iter()
        .chain(compiler.get_args());
    let headers = Headers::read(
        Compiler(words.map(Into::into).collect()),
        "slurm-headers".as_ref(),
        &[include],
    )?;

    let mut evidence = Evidence::default();
    if let Some(path) = variable("SLURM_SOURCE") {
        println!("cargo::rerun-if-changed={}", path.display());
        let source = SourceTree::open(&path).map_err(|error| format!("SLURM_SOURCE: {error}"))?;
        if source.version != version {
            let (path, other) = (path.display(), &source.version);
            Err(format!(
                "SLURM_SOURCE, {path}, is Slurm {other}, and the headers are of {version}. Give the source of {version}."
            ))?;
        }
        evidence.add(
            headers.check_source(&source)?,
            &format!("the source of Slurm {version}"),
        )?;
    }
    // The binaries come last: they also have the site's patches and build options.
    let prefix = variable("SLURM_PREFIX")
        .map_or_else(|| script("slurm-prefix", None).map(PathBuf::from), Ok)?;
    let place = format!("Slurm {version} under {}", prefix.display());
    let is_this_slurm = script("slurm-version", Some(&prefix.join("include")))? == version;
    match is_this_slurm.then(|| headers.check_binaries(&binaries(&prefix)?)) {
        None => evidence.shortfall = format!("There is no {place}."),
        Some(Ok(None)) => evidence.shortfall = format!("{place} has no debug information."),
        Some(Err(error)) => evidence.shortfall = format!("Cannot read {error}."),
        Some(Ok(Some(report))) => {
            evidence.add(report, &format!("the debug information of {place}"))?
        }
    }
    if !evidence.is_complete && !headers.is_listed {
        Err(format!(
            "Slurm {version} is not a release that we have checked, and its private structures may have changed. {}\n\
             Give its source, as a folder or a tar archive: make SLURM_SOURCE=slurm-{version}.tar.bz2\n\
             Or build where its slurmctld and slurmd are installed with debug information, as from -dbgsym packages.",
            evidence.shortfall
        ))?;
    }
    Ok(evidence.offsets)
}

impl Evidence {
    fn add(&mut self, report: Report, origin: &str) -> Result<()> {
        if !report.differences.is_empty() {
            let differences = report.differences.join("\n  ");
            Err(format!(
                "By {origin}, the plugins would not work in it:\n  {differences}\n\
                 It needs a newer slurm-gpu-mem. If there is none, please report these lines."
            ))?;
        }
        if !report.moves.is_empty() {
            println!(
                "cargo::warning=following {origin}: {}",
                report.moves.join("; ")
            );
        }
        // A part of the numbers must not replace all of them.
        if report.unseen.is_empty() || !self.is_complete {
            let define = |(name, number)| format!("const unsigned long {name} = {number};\n");
            self.offsets = Some(report.numbers.iter().map(define).collect());
        }
        self.is_complete |= report.unseen.is_empty();
        self.shortfall = format!(
            "By {origin}, nothing is known of {}. Are slurmctld and slurmd installed here?",
            report.unseen.join(", ")
        );
        Ok(())
    }
}

fn binaries(prefix: &Path) -> Result<Vec<PathBuf>> {
    let plugins = PathBuf::from(script("slurm-plugin-dir", Some(prefix))?);
    let libraries = LIBRARIES.map(|name| plugins.join(name));
    let mut files = Vec::from_iter(
        PROGRAMS
            .map(|name| prefix.join(name))
            .into_iter()
            .chain(libraries),
    );
    files.retain(|file| fs::File::open(file).is_ok());
    for file in &files {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    Ok(files)
}

/// make passes an unset variable as an empty one.
fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The Makefile finds Slurm with the same scripts.
fn script(name: &str, argument: Option<&Path>) -> Result<String> {
    let output = Command::new(format!("scripts/{name}"))
        .args(argument)
        .output()?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
