//! The Slurm plugins. `slurm` makes Slurm's ABI safe. Each other module is what one plugin's hooks
//! do: read Slurm's state, ask `gpu-mem-model`, and apply the answer. The crates in plugin-stub/
//! export them, one for each `.so`.

pub mod cli_filter;
pub mod gres;
pub mod job_submit;
pub mod retry;
pub mod scheduler;
pub mod slurm;
pub mod spank;
