//! The installed plugins. Slurm takes a GRES whose plugin it cannot load for a bare count.

use std::path::{Path, PathBuf};

use super::Config;
use super::findings::{Findings, RESTART_ALL};
use crate::installation::{built_for, slurm_plugin_dir, slurm_version};

fn folders(config: &Config) -> Vec<PathBuf> {
    match config.slurm.value("PluginDir") {
        Some(list) => list.split(':').map(PathBuf::from).collect(),
        None => slurm_plugin_dir().map(Path::to_owned).into_iter().collect(),
    }
}

/// The file that Slurm would load.
pub fn find(config: &Config, name: &str) -> Option<PathBuf> {
    folders(config)
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.exists())
}

/// Whether `gres/gpu` is ours, which is to say any but the one in Slurm's own folder.
pub fn has_our_gpu_plugin(config: &Config) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    find(config, "gres_gpu.so")
        .is_some_and(|found| found.parent().and_then(real) != slurm_plugin_dir().and_then(real))
}

fn check_one(config: &Config, name: &str, is_needed: bool, findings: &mut Findings) {
    let Some(installed) = slurm_version() else {
        return;
    };
    let fix = format!(
        "install the slurm-gpu-mem package for Slurm {installed}, or build it again and run `make install`"
    );
    match find(config, name).map(|path| (built_for(&path), path)) {
        Some((Some(built), _)) if built == installed => {}
        Some((built, path)) => {
            let what = built.map_or("is not a Slurm plugin".to_owned(), |built| {
                format!("is built for Slurm {built}")
            });
            findings.fault(
                path.display(),
                format!("it {what}, so Slurm {installed} will not load it"),
                fix,
                RESTART_ALL,
            );
        }
        None if is_needed => findings.fault(
            config.slurm.place_of("PluginDir"),
            format!("{name} is not in PluginDir"),
            fix,
            RESTART_ALL,
        ),
        None => {}
    }
}

pub fn check_for_slurmd(config: &Config, findings: &mut Findings) {
    // A configless node has no config before its first start.
    if config.uses_gpu_mem() || config.slurm.lines.is_empty() {
        check_one(config, "gres_gpu_mem.so", config.uses_gpu_mem(), findings);
    }
    check_one(config, "gres_gpu.so", false, findings);
}

pub fn check(config: &Config, findings: &mut Findings) {
    check_for_slurmd(config, findings);
    for (key, name) in [
        ("JobSubmitPlugins", "job_submit_gpu_mem.so"),
        ("CliFilterPlugins", "cli_filter_gpu_mem.so"),
    ] {
        if config
            .slurm
            .value(key)
            .is_some_and(|list| list.contains("gpu_mem"))
        {
            check_one(config, name, true, findings);
        }
    }
    check_one(config, "spank_gpu_mem.so", false, findings);
}
