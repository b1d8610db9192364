//! The rules, without Slurm.

mod advice;
mod environment;
mod occupancy;
mod parsers;
mod pools;
mod requests;
mod setups;
mod verdicts;

use std::fmt::Debug;

use gpu_mem_model::Refusal;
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
fn refused<T: Debug>(result: Result<T, Refusal>, words: &str) {
    assert!(
        result
            .as_ref()
            .is_err_and(|refusal| refusal.0.contains(words)),
        "expected {words:?}: {result:?}"
    );
}
