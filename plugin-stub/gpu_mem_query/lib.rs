//! `libgpu_mem_query.so`, which `sgpumem` loads. It is no plugin, but is tied to one Slurm like them.

slurm_gpu_mem::export_identity!("query/gpu_mem", "GPU memory query library");
slurm_gpu_mem::export_query!();
