//! Where Slurm's calls enter. Each entry stops panics, turns its raw arguments into safe types, and
//! calls a plugin's trait. Its comment says which process calls it, and as which user.
//!
//! Every `unsafe fn` here has one contract: it is called by Slurm, as the hook that `exports.rs`
//! exports it as or in place of the function that it replaces.
#![allow(clippy::missing_safety_doc)]

pub mod cli_filter;
pub mod gres;
pub mod job_submit;
mod later_plugins;
pub mod query;
pub mod scheduler;
pub mod spank;

/// A C string as an array, which is how Slurm expects `plugin_name` and `plugin_type`.
pub const fn with_nul<const LENGTH: usize>(text: &str) -> [u8; LENGTH] {
    let (mut array, mut at) = ([0; LENGTH], 0);
    while at < text.len() {
        array[at] = text.as_bytes()[at];
        at += 1;
    }
    array
}
