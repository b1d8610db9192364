//! `cli_filter_gpu_mem.so`, which srun, sbatch and salloc load.

slurm_gpu_mem::export_identity!("cli_filter/gpu_mem", "GPU memory cli filter plugin");
slurm_gpu_mem::export_cli_filter!(slurm_gpu_mem::cli_filter::CliFilter);
