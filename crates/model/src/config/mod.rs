//! The config files.

pub mod gpu_mem_conf;
pub mod slurm_conf;
pub mod syntax;
