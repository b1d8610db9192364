import subprocess

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

with SLURMCluster(
    cores=2,
    processes=1,
    memory="2GB",
    job_extra_directives=["--gres=gpu:1,gpu_mem:8G"],
    worker_extra_args=["--resources GPU=1"],
    scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
) as cluster:
    cluster.scale(jobs=1)
    with Client(cluster) as client:
        print(client.submit(subprocess.getoutput, "use-gpu", resources={"GPU": 1}).result())
