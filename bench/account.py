"""What the parts of the benchmark ask of a real server, through its HTTP API."""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.http import Client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

PROGRAM = "/bin/true"
SLOTS = 2
TASKS_PER_REQUEST = 100
PATIENCE = 600

_SHORTEST_PAUSE, _FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02, 0.5


@contextmanager
def serving(directory: Path) -> Iterator[tuple[ServerProcess, Client]]:
    with ServerProcess(directory) as server, connect(server) as client:
        yield server, client


def connect(server: ServerProcess) -> Client:
    return Client(Credentials(server.endpoint, server.account, server.key))


def install_commands(folder: Path) -> None:
    """`sbatch` and the others."""
    subprocess.run([sys.executable, "-m", "batchyard", "slurm", "install", folder], check=True, capture_output=True)


def server_and_agent(server: ServerProcess) -> dict[str, psutil.Process]:
    """For a server with a node on which nothing runs."""
    (agent,) = server.processes()
    return {"server": psutil.Process(server.pid), "agent": psutil.Process(agent)}


def prepare(client: Client, name: str, slots: int = SLOTS, nodes: int = 1, **job_settings: object) -> None:
    """Make a job and a pool of this name, and wait for its nodes."""
    client.request("POST", "/pools", body={"id": name, "targetDedicatedNodes": nodes, "taskSlotsPerNode": slots})
    add_job(client, name, pool=name, **job_settings)
    wait_for(lambda: [node["state"] for node in client.items(f"/pools/{name}/nodes")] == ["idle"] * nodes)


def add_job(client: Client, job: str, pool: str, **settings: object) -> None:
    client.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": pool}, **settings})


def task(number: int) -> dict:
    return {"id": f"task-{number}", "commandLine": PROGRAM}


def submit(client: Client, job: str, numbers: Sequence[int], describe=task) -> None:
    for first in range(0, len(numbers), TASKS_PER_REQUEST):
        batch = [describe(number) for number in numbers[first : first + TASKS_PER_REQUEST]]
        reply = client.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": batch})
        if refused := [result for result in reply.json()["value"] if result["status"] != "success"]:
            raise RuntimeError(f"a task was refused: {refused[0]}")


def counts(client: Client, job: str) -> dict[str, int]:
    return client.get(f"/jobs/{job}/taskcounts")["taskCounts"]


def time_tasks(client: Client, job: str, tasks: int, describe=task) -> float:
    """Return tasks a second. The clock runs from the first submission until the client sees the last completion."""
    start = time.perf_counter()
    submit(client, job, range(tasks), describe)
    while (seen := counts(client, job))["completed"] < tasks:
        elapsed, done = time.perf_counter() - start, seen["completed"]
        if elapsed > PATIENCE:
            raise TimeoutError(f"the tasks of {job} did not end: {seen}")
        # Half of the time that seems to be left: few requests in all, and no delay at the end.
        pause = elapsed * (tasks - done) / done / 2 if done else _FIRST_PAUSE
        time.sleep(max(_SHORTEST_PAUSE, min(pause, elapsed, _LONGEST_PAUSE)))
    rate = tasks / (time.perf_counter() - start)
    if seen["succeeded"] != tasks:
        raise RuntimeError(f"not every task succeeded: {seen}")
    return rate


def is_erased(server: ServerProcess, client: Client, job: str) -> bool:
    """A deleted job leaves the API before its rows and files are gone, so this also looks at the data directory."""
    if any(listed["id"] == job for listed in client.items("/jobs", {"$select": "id"})):
        return False
    data = DataDirectory(server.data)
    with closing(sqlite3.connect(f"{data.database.as_uri()}?mode=ro", uri=True)) as database:
        if database.execute("SELECT 1 FROM purges").fetchone():
            return False
    with os.scandir(data.machine / "trash") as entries:
        return not any(entries)
