//! What a running job has on a node: its grant, its ledgers and its folder under /run.
//!
//! A job outlives an upgrade, so each format has a version, and the older ones are still read.
//! `tests/samples` has a stored sample of each.
#![forbid(unsafe_code)]

mod files;
pub mod grant;
pub mod job;
pub mod ledger;
pub mod records;
mod version;
