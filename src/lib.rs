//! The Slurm plugins. `slurm` wraps Slurm's ABI, each other module is one plugin, and
//! the rules are in `gpu-mem-model`.

mod cli_filter;
mod gres;
mod job_submit;
mod query;
mod slurm;
mod spank;
