//! A site's Lua filters, as far as their text shows how they treat shares.

use super::slurm_conf::{SlurmConf, plugin_position};
use crate::syntax::items;
use crate::{Change, Error, GPU, GPU_MEM, error};

/// A script without its comments. A `--` inside quotes is an option, and stays.
fn code(script: &str) -> String {
    let mut pieces = script.split("--[[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.filter_map(|piece| Some(piece.split_once("]]")?.1));
    let text: String = [first].into_iter().chain(rest).collect();
    let lines = text.lines().map(|line| match line.split_once("--") {
        Some((before, _)) if before.matches(['"', '\'']).count() % 2 == 0 => before,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A warning if job_submit.lua looks for `gpu` in requests, and knows nothing of shares.
pub fn job_submit_misses_shares(conf: &SlurmConf, script: &str) -> Option<Error> {
    plugin_position(&conf.job_submit_plugins, "job_submit", "lua")?;
    let code = code(script);
    let reads_requests = code.contains("gres") || code.contains("tres_per_");
    (reads_requests && code.contains(GPU) && !code.contains(GPU_MEM)).then(|| {
        error!(
            Request,
            "the script tests for gpu and never names gpu_mem. A share reaches it as gres/gpu_mem:8192, with no gpu entry, so its rules may refuse shares or pass them by",
            "where it looks for a GPU, look for a share too, as in: or string.find(job_desc.tres_per_node or \"\", \"gpu_mem\"), and the same for tres_per_task"
        )
    })
}

/// A fault if cli_filter.lua deals with shares after our filter has rewritten the options.
pub fn cli_filter_runs_too_late(conf: &SlurmConf, script: &str) -> Option<Error> {
    let position = |plugin| plugin_position(&conf.cli_filter_plugins, "cli_filter", plugin);
    let (ours, lua) = (position(GPU_MEM)?, position("lua")?);
    if lua < ours || !code(script).contains(GPU_MEM) {
        return None;
    }
    let mut plugins: Vec<_> = items(&conf.cli_filter_plugins).collect();
    plugins[ours..].rotate_left(1);
    let plugins = plugins.join(",");
    Some(error!(
        ClusterSetting,
        "cli_filter.lua names gpu_mem and runs after cli_filter/gpu_mem, which then never sees a share that the script writes",
        "in slurm.conf write CliFilterPlugins={plugins}",
        Change::SetKey("CliFilterPlugins", plugins)
    ))
}
