//! `spank_gpu_mem.so`, which slurmstepd and the commands load.

slurm_gpu_mem::export_identity!("spank", "gpu_mem");
slurm_gpu_mem::export_spank!(slurm_gpu_mem::spank::Spank, slurm_gpu_mem::retry::Retry);
