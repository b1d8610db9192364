//! The config files: reading them as Slurm does, finding their faults, and mending them.

pub mod accounting;
pub mod adopt;
mod counts;
pub mod describe;
pub mod edit;
mod editor;
pub mod examine;
pub mod file;
pub mod gres_conf;
mod gres_flags;
pub mod gres_line;
pub mod lua;
pub mod mend;
pub mod nodes;
mod partitions;
pub mod redescribe;
pub mod slurm_conf;
pub mod time_limits;
