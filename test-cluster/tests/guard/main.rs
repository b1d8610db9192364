//! The guard on the simulated driver. These need no Slurm and no root.

mod captures;
mod full_card;
mod growth;
mod hsa;
mod limits;
mod manners;
mod processes;
mod terms;
mod two_cards;

use serde_json::json;
use test_cluster::{Workbench, driver};

/// The ways in which `gpu-client` finds the driver's functions.
const ROUTES: [&str; 4] = ["", "dlsym", "per-thread", "old-resolver"];

/// `gpu-client`'s words for each kind of memory that is charged.
const KINDS: [&str; 14] = [
    "alloc",
    "pitched",
    "managed",
    "async",
    "pool",
    "mapped",
    "array",
    "array3d",
    "mipmap",
    "graph",
    "node",
    "captured",
    "module",
    "managedpool",
];

/// One card of 24 GiB, on which a context takes 300 MiB.
fn usual() -> Workbench {
    Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "context_mib",
        json!(300),
    ))
}

/// The cases that also run on a real GPU.
#[test]
fn the_drivers_rules() {
    let bench = usual();
    let printed = bench
        .sh("cp $LD_LIBRARY_PATH/{gpu-client,driver-rules} bin && driver-rules")
        .ok();
    assert!(
        printed.matches("ok: ").count() > 30 && !printed.contains("skipped: "),
        "{printed}"
    );
}

/// What `gpu-client` answers under `sgpumem run`, on one line.
#[track_caller]
fn under(bench: &Workbench, limit: &str, words: &str) -> String {
    bench
        .sh(&format!(
            "sgpumem run --limit {limit} -- gpu-client {words}"
        ))
        .ok()
        .replace('\n', " ")
}
