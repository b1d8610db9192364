import subprocess

import submitit

jobs = []
for others in [{"cpus_per_task": 2}, {"slurm_cpus_per_gpu": 3, "slurm_mem_per_gpu": "2G"}]:
    executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
    executor.update_parameters(timeout_min=5, gpus_per_node=1, slurm_gres="gpu_mem:8G", **others)
    jobs.append(executor.submit(subprocess.getoutput, "use-gpu"))
for job in jobs:
    print(job.result())
