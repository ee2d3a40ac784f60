"""The workload as each peer's user would write it. bench.peers runs this, in the peers' environment.

Each program starts a local cluster and gives a function that runs one task in each of some directories.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bench.usage import children_cpu, own_cpu

_WARM_UP_TASKS_PER_SLOT = 25


def run_task(directory: str, program: str) -> None:
    os.mkdir(directory)
    os.mkdir(f"{directory}/wd")
    with open(f"{directory}/stdout.txt", "wb", 0) as stdout, open(f"{directory}/stderr.txt", "wb", 0) as stderr:
        subprocess.run([program], cwd=f"{directory}/wd", stdout=stdout, stderr=stderr, check=True)


@contextmanager
def on_hyperqueue(slots: int, program: str):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def run(directories: list[str]) -> None:
        job = Job()
        for each in directories:
            job.program([program], cwd=f"{each}/wd", stdout=f"{each}/stdout.txt", stderr=f"{each}/stderr.txt")
        client.wait_for_jobs([client.submit(job)])

    with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        yield run


@contextmanager
def on_ray(slots: int, program: str):
    import ray

    # Task events serve only the dashboard.
    remote = ray.remote(enable_task_events=False)(run_task)
    with ray.init(address="local", num_cpus=slots, include_dashboard=False, log_to_driver=False):
        yield lambda directories: ray.get([remote.remote(each, program) for each in directories])


@contextmanager
def on_dask(slots: int, program: str):
    import dask

    # Holding tasks back in the scheduler saves memory, which these do not use, and costs a round trip for each.
    dask.config.set(
        {
            "distributed.scheduler.worker-saturation": "inf",
            "distributed.worker.profile.enabled": False,
            "distributed.admin.event-loop": "uvloop",
        }
    )
    from distributed import Client, LocalCluster

    # A task that waits for a process holds no GIL, so the slots are threads of one worker.
    cluster = LocalCluster(n_workers=1, threads_per_worker=slots, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield lambda directories: client.gather(client.map(run_task, directories, program=program, pure=False))


def _cpu() -> float:
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += own_cpu(process) + children_cpu(process)
    return total


def main(name: str, directory: str, tasks: str, slots: str, program: str, figures: str) -> None:
    start_peer = {"HyperQueue": on_hyperqueue, "Ray": on_ray, "Dask": on_dask}[name]
    with start_peer(int(slots), program) as run:
        run([f"{directory}/warm-{number}" for number in range(_WARM_UP_TASKS_PER_SLOT * int(slots))])
        cpu, start = _cpu(), time.time()
        run([f"{directory}/task-{number}" for number in range(int(tasks))])
        Path(figures).write_text(json.dumps({"start": start, "cpu": _cpu() - cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
