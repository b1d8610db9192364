//! The installed plugins. Slurm takes a GRES whose plugin it cannot load for a bare count.

use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::{GPU_MEM, Place, error};

use super::findings::Findings;
use crate::installation::{built_for, find_plugin, slurm_version};

fn check_one(slurm_conf: &ConfigFile, name: &str, is_needed: bool, findings: &mut Findings) {
    let Some(installed) = slurm_version() else {
        return;
    };
    let (place, cause) = match find_plugin(slurm_conf, name) {
        None if is_needed => (
            slurm_conf.place_of("PluginDir"),
            format!("{name} is not in PluginDir"),
        ),
        None => return,
        Some(path) => {
            let what = match built_for(&path) {
                Some(built) if built == installed => return,
                Some(built) => format!("is built for Slurm {built}"),
                None => "cannot be read as a Slurm plugin".to_owned(),
            };
            let place = Place::whole_file(path);
            (
                place,
                format!("it {what}, so Slurm {installed} will not load it"),
            )
        }
    };
    let fault = error!(
        Installation,
        "{cause}",
        "install the slurm-gpu-mem package for Slurm {installed}, or build it again and run `make install`"
    );
    findings.fault(fault.at(&place));
}

pub fn check_for_slurmd(slurm_conf: &ConfigFile, conf: &SlurmConf, findings: &mut Findings) {
    // A configless node has no config before its first start.
    if conf.has_gpu_mem() || slurm_conf.lines.is_empty() {
        check_one(slurm_conf, "gres_gpu_mem.so", conf.has_gpu_mem(), findings);
    }
    check_one(slurm_conf, "gres_gpu.so", false, findings);
}

pub fn check(slurm_conf: &ConfigFile, conf: &SlurmConf, findings: &mut Findings) {
    check_for_slurmd(slurm_conf, conf, findings);
    for (list, name) in [
        (&conf.job_submit_plugins, "job_submit_gpu_mem.so"),
        (&conf.cli_filter_plugins, "cli_filter_gpu_mem.so"),
    ] {
        if list.contains(GPU_MEM) {
            check_one(slurm_conf, name, true, findings);
        }
    }
    check_one(slurm_conf, "spank_gpu_mem.so", false, findings);
}
