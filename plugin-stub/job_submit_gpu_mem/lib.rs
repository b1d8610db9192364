//! `job_submit_gpu_mem.so`, which slurmctld loads.

slurm_gpu_mem::export_identity!("job_submit/gpu_mem", "GPU memory job submit plugin");
slurm_gpu_mem::export_job_submit!(
    slurm_gpu_mem::job_submit::JobSubmit,
    slurm_gpu_mem::scheduler::Scheduler
);
