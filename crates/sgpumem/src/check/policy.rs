//! A site's own rules for GPUs, against shares: its limits, its billing and its Lua filters.

use std::time::Duration;

use gpu_mem_model::Place;
use gpu_mem_model::config::nodes::{NodeIndex, SlurmFiles};
use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::config::{accounting, lua};
use gpu_mem_model::placement::rules::Rules;
use gpu_mem_node::config_files::read_text;

use super::findings::Findings;
use crate::limits::site;

/// For each of the two questions to slurmdbd.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn check_accounting(
    files: &SlurmFiles,
    index: &NodeIndex,
    rules: &Rules,
    findings: &mut Findings,
) {
    if !site::has_database(&files.slurm) {
        return;
    }
    let sharing = site::sharing(files, index, rules);
    for warning in accounting::unbilled_shares(&sharing) {
        findings.warning(warning);
    }
    let is_enforced = |flag| files.slurm.lists("AccountingStorageEnforce", flag);
    // Slurm also takes 2 for `limits`.
    if !["limits", "safe", "all", "2"].into_iter().any(is_enforced) {
        return;
    }
    match site::database(&files.slurm, PATIENCE) {
        Ok(database) => {
            for finding in accounting::limit_findings(&sharing, &database) {
                findings.add(finding);
            }
        }
        Err(error) => println!("note: the limits were not checked: {error}"),
    }
}

/// Only the hosts that run a script need have it.
pub fn check_lua(files: &SlurmFiles, conf: &SlurmConf, findings: &mut Findings) {
    let beside = |name| files.slurm.path.with_file_name(name);
    let script = |name| read_text(&beside(name)).unwrap_or_default();
    if let Some(warning) = lua::job_submit_misses_shares(conf, &script("job_submit.lua")) {
        findings.warning(warning.at(&Place::whole_file(beside("job_submit.lua"))));
    }
    if let Some(fault) = lua::cli_filter_runs_too_late(conf, &script("cli_filter.lua")) {
        findings.fault(fault.at(&files.slurm.place_of("CliFilterPlugins")));
    }
}
