//! Our `gres_gpu.so`, which slurmctld, slurmd and slurmstepd load where a site opts in.

slurm_gpu_mem::export_identity!("gres/gpu", "GPU GRES plugin with NVML and MIG discovery");
slurm_gpu_mem::export_gres!(slurm_gpu_mem::gres::Gpu);
