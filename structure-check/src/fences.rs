//! Where `unsafe` code and Slurm's raw bindings may be.

use std::path::Path;

use toml::Value;

use crate::modules::Crate;
use crate::packages::Package;
use crate::resolve;

/// Slurm's ABI, made safe for the plugins.
const SLURM_LAYER: &str = "src/slurm/";

/// The only places that may allow the `unsafe_code` lint.
const MAY_BE_UNSAFE: [&str; 5] = [
    SLURM_LAYER,
    // Stands between a job and the CUDA driver.
    "crates/guard/",
    // A module for libpam.
    "crates/pam/",
    // Loads libslurm.
    "crates/sgpumem/src/slurm/",
    // The NVML calls that nvml-wrapper lacks.
    "crates/vendor/src/nvidia/raw.rs",
];

pub fn workspace_permits_unsafe(root: &Package) -> Option<String> {
    let lint = root.setting("workspace.lints.rust.unsafe_code");
    let level = lint.map(|lint| lint.get("level").unwrap_or(lint));
    if matches!(level.and_then(Value::as_str), Some("deny" | "forbid")) {
        return None;
    }
    Some("Cargo.toml: write unsafe_code = \"deny\" under [workspace.lints.rust]".to_owned())
}

pub fn lints_not_inherited(package: &Package) -> Option<String> {
    if package.setting("lints.workspace") == Some(&Value::Boolean(true)) {
        return None;
    }
    let manifest = package.manifest_path();
    Some(format!(
        "{}: write workspace = true under [lints]",
        manifest.display()
    ))
}

pub fn unsafe_allowed_outside(source: &Crate) -> Vec<String> {
    let is_inside = |file: &Path| MAY_BE_UNSAFE.iter().any(|place| file.starts_with(place));
    let mut places = Vec::new();
    for module in source.modules.values() {
        let in_code = module.found.unsafe_permits.iter();
        places.extend(in_code.filter(|place| !is_inside(&place.file)));
        if !is_inside(&module.file) {
            places.extend(&module.on_declaration.unsafe_permits);
        }
    }
    let list = MAY_BE_UNSAFE.join(", ");
    let describe = |place| format!("{place}: unsafe code may be allowed only in {list}");
    places.into_iter().map(describe).collect()
}

pub fn imports_from_above_slurm_layer(source: &Crate) -> Vec<String> {
    let mut faults = Vec::new();
    for dependency in resolve::dependencies(source) {
        let (place, used) = (dependency.place, &source.modules[&dependency.on].file);
        if place.file.starts_with(SLURM_LAYER) && !used.starts_with(SLURM_LAYER) {
            faults.push(format!(
                "{place}: {SLURM_LAYER} may import nothing above it, and this is from {}",
                used.display()
            ));
        }
    }
    faults.dedup();
    faults
}

pub fn sys_outside_slurm_layer(source: &Crate) -> Vec<String> {
    let mut faults = Vec::new();
    for mention in source
        .modules
        .values()
        .flat_map(|module| &module.found.mentions)
    {
        // A lone `sys` is a variable.
        let names_sys = mention.segments.len() > 1 && mention.segments.contains(&"sys".to_owned());
        if names_sys && !mention.place.file.starts_with(SLURM_LAYER) {
            let place = &mention.place;
            faults.push(format!(
                "{place}: only {SLURM_LAYER} may use sys; wrap it there"
            ));
        }
    }
    faults.dedup();
    faults
}
