//! `abi-check SOURCE`: says whether slurm-headers/ is right, to the last offset, for a Slurm's source.
//! `CC` may name a compiler for another processor.

use std::path::Path;
use std::process::ExitCode;
use std::{env, ffi::OsString};

use abi_check::{Compiler, Headers, Result, SourceTree};

fn check() -> Result<()> {
    let path = env::args_os().nth(1).ok_or("usage: abi-check SOURCE")?;
    let source = SourceTree::open(path.as_ref())?;
    let compiler = env::var("CC").unwrap_or_else(|_| "cc".to_owned());
    let compiler = Compiler(compiler.split_whitespace().map(OsString::from).collect());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../slurm-headers");
    let report = Headers::read(compiler, &folder, &source.includes())?.check_source(&source)?;

    let unseen = report.unseen.iter().map(|name| format!("{name} is gone"));
    let faults: Vec<_> = unseen
        .chain(report.differences)
        .chain(report.moves)
        .collect();
    if !faults.is_empty() {
        let faults = faults.join("\n  ");
        return Err(format!(
            "Slurm {} differs; see docs/versions.md\n  {faults}",
            source.version
        )
        .into());
    }
    println!(
        "abi-check: Slurm {} agrees in {} layouts, constants and signatures",
        source.version, report.count
    );
    Ok(())
}

fn main() -> ExitCode {
    match check() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("abi-check: {error}");
            ExitCode::FAILURE
        }
    }
}
