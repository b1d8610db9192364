//! Checks the structure of the product's crates. It runs in the repository's root, prints each
//! fault with its place, and fails if there is one.

mod cycles;
mod fences;
mod modules;
mod packages;
mod resolve;
mod scan;

use std::process::ExitCode;

use modules::Crate;

fn find_faults() -> Result<Vec<String>, String> {
    let packages = packages::of_product()?;
    let mut faults = Vec::from_iter(fences::workspace_permits_unsafe(&packages[0]));
    for package in &packages {
        faults.extend(fences::lints_not_inherited(package));
        for root_file in package.crate_roots()? {
            let source = Crate::read(&root_file)?;
            faults.extend(cycles::find(&source));
            faults.extend(fences::unsafe_allowed_outside(&source));
            faults.extend(fences::imports_from_above_slurm_layer(&source));
            if package.is_plugin_code() {
                faults.extend(fences::sys_outside_slurm_layer(&source));
            }
        }
    }
    Ok(faults)
}

fn main() -> ExitCode {
    let faults = find_faults().unwrap_or_else(|error| vec![error]);
    for fault in &faults {
        eprintln!("{fault}");
    }
    if faults.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
