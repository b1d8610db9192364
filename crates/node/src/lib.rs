//! What this host's own files say: its config files, its device files and its CPUs.

pub mod config_files;
pub mod layout;
pub mod programs;
pub mod settings;
pub mod survey;
