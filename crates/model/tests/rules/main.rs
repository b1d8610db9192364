//! The rules, without Slurm.

mod accounting;
mod adoption;
mod advice;
mod config_files;
mod decisions;
mod mending;
mod node;
mod occupancy;
mod parsers;
mod placement;
mod pools;
mod requests;
mod resolver;
mod setups;
mod totals;
mod verdicts;

use std::fmt::Debug;

use gpu_mem_model::Result;
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, words: &str) {
    assert!(
        result
            .as_ref()
            .is_err_and(|error| error.to_string().contains(words)),
        "expected {words:?}: {result:?}"
    );
}
