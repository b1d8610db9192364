//! `sgpumem watch`: ends jobs that stay over their share, by NVML's figures and root's records.
//!
//! `holdings`, `watched`, `decision`, `owners` and `metrics` work on plain values, and have unit
//! tests. `watchdog` gathers those values each second, from NVML, /run and `proc`, and `stop` acts.
#![forbid(unsafe_code)]

mod complaints;
mod decision;
#[cfg(test)]
mod examples;
mod holdings;
mod metrics;
mod owners;
mod proc;
mod stop;
mod watchdog;
mod watched;

use std::convert::Infallible;
use std::io::ErrorKind;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::{Result, error};
use gpu_mem_state::records::NodeFolder;

/// Watches this node until the process is ended. Needs root.
pub fn watch(node: &str, conf: GpuMemConf) -> Result<Infallible> {
    let folder = NodeFolder::new(node);
    let _claim = folder.claim_watch().map_err(|cause| match cause.kind() {
        ErrorKind::WouldBlock => error!(
            Daemon,
            "a watchdog is running already for {node}", "see `systemctl status sgpumem-watch`"
        ),
        _ => error!(
            Installation,
            "cannot make the watchdog's files for {node}: {cause}",
            "see that root can write to /run"
        ),
    })?;
    eprintln!(
        "watching {node}: an unguarded job is ended after {} s more than {} MiB over its share",
        conf.grace.as_secs(),
        conf.tolerance_mib
    );
    watchdog::Watchdog::new(folder, conf).run()
}
