//! `gres_gpu_mem.so`, which slurmctld, slurmd and slurmstepd load.

slurm_gpu_mem::export_identity!("gres/gpu_mem", "GPU memory GRES plugin");
slurm_gpu_mem::export_gres!(slurm_gpu_mem::gres::GpuMem);
