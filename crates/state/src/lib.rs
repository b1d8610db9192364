//! What a running job has on a node: its grant, its ledger and its folder.

pub mod ledger;
mod lock;
pub mod process;
pub mod records;
