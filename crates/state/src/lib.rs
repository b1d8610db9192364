//! What a running job has on a node: its grant, its ledgers and its folder under /run.
//!
//! A job outlives an upgrade, so each format has a version, and the older ones are still read.
//! `tests/samples` has a stored sample of each.
#![forbid(unsafe_code)]

pub mod cap;
mod enclosure;
mod files;
pub mod grant;
pub mod heartbeat;
mod index;
pub mod job;
pub mod job_use;
pub mod ledger;
pub mod other_steps;
pub mod records;
mod version;
