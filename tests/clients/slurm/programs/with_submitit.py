"""Ways to use submitit. The argument names one, and what it found is printed as JSON."""

import json
import os
import sys
import time
from pathlib import Path

import submitit


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs")
    made.update_parameters(**parameters)
    return made


def final_state(job):
    """A result is written before its job ends, and submitit would not ask again for seconds."""
    unfinished = ("UNKNOWN", "PENDING", "RUNNING", "REQUEUED")
    while (state := job.get_info(mode="force").get("State", "UNKNOWN")) in unfinished:
        time.sleep(0.2)
    return state


def square(number):
    print(f"squaring {number}")
    return [number**2, submitit.JobEnvironment().job_id]


def array():
    jobs = executor(name="squares", mem_gb=0.5, slurm_array_parallelism=2).map_array(square, [2, 3, 4])
    return [
        {"id": job.job_id, "result": job.result(), "state": final_state(job), "stdout": job.stdout()} for job in jobs
    ]


def failure():
    job = executor().submit(divmod, 1, 0)
    return {"error": str(job.exception()), "state": final_state(job), "stderr": job.stderr()}


class Training(submitit.helpers.Checkpointable):
    """Its first run never ends by itself."""

    epochs = 0

    def __call__(self):
        self.epochs += 1
        print(f"epoch {self.epochs}")
        Path(f"started-{submitit.JobEnvironment().global_rank}").touch()
        if self.epochs == 1:
            time.sleep(600)
        return {"epochs": self.epochs, "restarts": os.environ.get("SLURM_RESTART_COUNT")}


def time_limit():
    # A limit is in whole minutes, so the warning comes long before it.
    job = executor(timeout_min=1, slurm_signal_delay_s=48).submit(Training())
    return {"result": job.result(), "state": final_state(job), "stdout": job.stdout()}


def preemption():
    job = executor().submit(Training())
    while not Path("started-0").exists():
        time.sleep(0.05)
    # submitit's own imitation of a preemption: SIGTERM and then its warning, both through scancel.
    job._interrupt()
    return {"result": job.result(), "state": final_state(job), "stdout": job.stdout()}


def place():
    here = submitit.JobEnvironment()
    print(f"I am rank {here.global_rank}")
    return {
        "ranks": [here.global_rank, here.node, here.local_rank],
        "sizes": [here.num_tasks, here.num_nodes, len(here.hostnames)],
        "is_on_its_node": here.hostnames[here.node] == here.hostname,
        "host": here.hostname,
    }


def two_nodes(partition):
    job = executor(nodes=2, tasks_per_node=2, slurm_partition=partition).submit(place)
    results, state = job.results(), final_state(job)
    return {"results": results, "state": state, "stdout": [job.task(rank).stdout() for rank in range(4)]}


def preemption_on_two_nodes(partition):
    job = executor(nodes=2, slurm_partition=partition).submit(Training())
    while len(list(Path().glob("started-*"))) < 2:
        time.sleep(0.05)
    job._interrupt()
    return {"results": job.results(), "state": final_state(job)}


def submit_another():
    with submitit.helpers.clean_env():
        return executor().submit(pow, 2, 10)


def nested():
    outer = executor().submit(submit_another)
    inner = outer.result()
    return {"ids": [outer.job_id, inner.job_id], "result": inner.result()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
