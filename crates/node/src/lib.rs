//! What a node's own files say: its config files and its device files.

pub mod devices;
pub mod programs;
pub mod settings;
