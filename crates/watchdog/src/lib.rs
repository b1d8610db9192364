//! `sgpumem watch`: ends what takes a job over its share, by the driver's figures and root's records.
//!
//! `holdings`, `watched`, `decision`, `owners` and `metrics` work on plain values, and have unit
//! tests. `watchdog` gathers those values each second, from `sampler`, `roster` and `proc`.
//! `stop` acts, through `controller`, and `health` tells others whether all this works.
//! `caps`, `whole_gpus`, `running_peaks` and `names` only report, and no verdict depends on them.
#![forbid(unsafe_code)]

mod caps;
mod complaints;
mod controller;
mod decision;
#[cfg(test)]
mod examples;
mod health;
mod holdings;
mod metrics;
mod names;
mod owners;
mod proc;
mod roster;
mod running_peaks;
mod sampler;
mod stop;
mod watchdog;
mod watched;
mod whole_gpus;

use std::convert::Infallible;
use std::io::{self, ErrorKind};

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::{Result, error};
use gpu_mem_state::records::NodeFolder;

pub use sampler::{SAMPLER_COMMAND, serve_samples};

/// Watches this node until the process is ended. Needs root.
pub fn watch(node: &str, conf: GpuMemConf) -> Result<Infallible> {
    let folder = NodeFolder::new(node);
    let explain = |cause: io::Error| match cause.kind() {
        ErrorKind::WouldBlock => error!(
            Daemon,
            "a watchdog is running already for {node}", "see `systemctl status sgpumem-watch`"
        ),
        _ => error!(
            Installation,
            "cannot make the watchdog's files for {node}: {cause}",
            "see that root can write to /run"
        ),
    };
    let _claim = folder.claim_watch().map_err(explain)?;
    let health = health::Health::new(folder.open_heartbeat().map_err(explain)?);
    eprintln!(
        "watching {node}: unguarded processes are ended after {} s more than {} MiB over their job's share",
        conf.grace.as_secs(),
        conf.tolerance_mib
    );
    let names = names::Names::default();
    if conf.metrics_file.is_some()
        && let Err(cause) = names.keep_up_to_date(folder.clone())
    {
        eprintln!("the metrics will name no user or account: {cause}");
    }
    if let Err(cause) = running_peaks::keep_recording(folder.clone()) {
        eprintln!("no job's peak will be recorded until it ends: {cause}");
    }
    watchdog::Watchdog::new(node, conf, health, names).run()
}
