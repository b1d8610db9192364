//! A node's own files: its settings, its device files, and root's records of running shares.

pub mod devices;
pub mod ledger;
mod lock;
pub mod records;
pub mod settings;
