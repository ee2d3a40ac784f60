"""Starts two workers through the queue, computes on them and prints what it found as JSON."""

import json
import os
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    settings = {"interface": "lo", "log_directory": "logs", "scheduler_options": {"dashboard_address": None}}
    with SLURMCluster(queue=sys.argv[1], cores=1, memory="500MB", **settings) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=90)
        total = client.submit(sum, client.map(lambda number: number**2, range(100))).result()
        jobs = client.run(lambda: os.environ["SLURM_JOB_ID"])
    print(json.dumps({"total": total, "jobs": sorted(jobs.values())}))
