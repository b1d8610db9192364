//! Users' stories, on real Slurm daemons. The same program runs on every Slurm version.

mod advice;
mod bad_setups;
mod check;
mod confinement;
mod discovery;
mod drivers;
mod enforcement;
mod environment;
mod excess;
mod features;
mod generated;
mod gpu_plugin;
mod harness;
mod least_harm;
mod lost_environment;
mod odd_setups;
mod other_filters;
mod records;
mod requests;
mod restarts;
mod sharing;
mod status;
mod steps;
mod unheard_nodes;
mod watchdog_health;

use test_cluster::{Hosts, Job};

pub const CARD_AND_SHARE: &[&str] = &["CUDA_VISIBLE_DEVICES", "SLURM_GPU_MEM_ON_NODE"];

/// The jobs' cards, sorted.
#[track_caller]
pub fn cards<'a, H: Hosts + 'a>(jobs: impl IntoIterator<Item = &'a Job<'a, H>>) -> Vec<String> {
    let mut cards: Vec<_> = jobs.into_iter().map(Job::card).collect();
    cards.sort();
    cards
}
