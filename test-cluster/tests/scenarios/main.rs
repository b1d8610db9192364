//! Users' stories, on real Slurm daemons. The same program runs on every Slurm version.

mod adoption;
mod advice;
mod amd_cards;
mod bad_setups;
mod changed_cards;
mod check;
mod confinement;
mod discovery;
mod drivers;
mod enforcement;
mod environment;
mod excess;
mod features;
mod generated;
mod gpu_options;
mod gpu_plugin;
mod harness;
mod hooks;
mod kernel_cap;
mod least_harm;
mod limited_requests;
mod lost_environment;
mod odd_setups;
mod other_filters;
mod other_layouts;
mod own_prefix;
mod placement;
mod preemption;
mod reach;
mod records;
mod requests;
mod restarts;
mod retry;
mod several_cards;
mod sharing;
mod site_defaults;
mod status;
mod steps;
mod unheard_nodes;
mod usage;
mod watchdog_health;

use test_cluster::{Hosts, Job, skipped, slurm_is_at_least};

pub const CARD_AND_SHARE: &[&str] = &["CUDA_VISIBLE_DEVICES", "SLURM_GPU_MEM_ON_NODE"];

/// The jobs' cards, sorted.
#[track_caller]
pub fn cards<'a, H: Hosts + 'a>(jobs: impl IntoIterator<Item = &'a Job<'a, H>>) -> Vec<String> {
    let mut cards: Vec<_> = jobs.into_iter().map(Job::card).collect();
    cards.sort();
    cards
}

/// Whether this Slurm has shares of several cards. If not, it says that the rest is skipped.
pub fn has_several_cards() -> bool {
    let has_them = slurm_is_at_least("23.11");
    if !has_them {
        skipped("shares of several cards need 23.11");
    }
    has_them
}

/// The node's `gpu_mem` in `GresUsed`.
#[track_caller]
pub fn used_on(hosts: &impl Hosts, node: &str) -> String {
    let script = format!("sinfo -h -n {node} -O GresUsed:200 | grep -o 'gpu_mem[^ ]*'");
    hosts.wait_for(&script)
}
