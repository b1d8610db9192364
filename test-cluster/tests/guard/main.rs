//! The guard on the simulated driver. These need no Slurm and no root.

mod limits;
mod manners;
mod processes;

use serde_json::json;
use test_cluster::{Workbench, driver};

/// One card of 24 GiB, on which a context takes 300 MiB.
fn usual() -> Workbench {
    Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "context_mib",
        json!(300),
    ))
}

/// What `cuda-client` answers under `sgpumem run`, on one line.
#[track_caller]
fn under(bench: &Workbench, limit: &str, words: &str) -> String {
    bench
        .sh(&format!(
            "sgpumem run --limit {limit} -- cuda-client {words}"
        ))
        .ok()
        .replace('\n', " ")
}
