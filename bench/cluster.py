"""Compare the rate of short tasks on Ray with the local engine's, and time the recovery from two faults."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from batchyard.client.http import Client
from bench.account import PROGRAM, SLOTS, prepare, time_tasks
from bench.options import positive
from bench.runs import run_batchyard
from tests.support.cluster import PATIENCE, Cluster
from tests.support.hosts import Network
from tests.support.waiting import wait_for

LOWEST_RATIO = 0.5


def compare(client: Client, directory: Path, tasks: int, rounds: int) -> float:
    print(f"{tasks:,} x {PROGRAM} on {SLOTS} slots.")
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}, files in {directory.parent}.")
    prepare(client, "short")
    ratios = []
    for number in range(1, rounds + 1):
        job = f"round-{number}"
        os.sync()
        local = run_batchyard(directory / job, tasks).tasks_per_second
        client.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": "short"}})
        os.sync()
        on_ray = time_tasks(client, job, tasks)
        ratios.append(on_ray / local)
        print(f"Round {number}: local {local:,.0f} tasks/s, Ray {on_ray:,.0f} tasks/s", flush=True)
    print(f"Median ratio: {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")
    return statistics.median(ratios)


def long_task(client: Client) -> dict:
    return client.get("/jobs/short/tasks/long")


def time_network_cut(client: Client, cluster: Cluster) -> None:
    seconds = cluster.lease - 1
    cluster.server.host.disconnect()
    time.sleep(seconds)
    cluster.server.host.reconnect()
    start = time.perf_counter()
    cluster.wait_whole()
    whole = time.perf_counter() - start
    print(f"The server's host cut off for {seconds} s: all machines are up {whole:.1f} s after it", flush=True)
    if long_task(client)["executionInfo"]["requeueCount"]:
        sys.exit("A cut shorter than the lease interrupted a task.")


def time_power_cut(client: Client, cluster: Cluster) -> None:
    (node,) = client.items("/pools/short/nodes")
    start = time.perf_counter()
    cluster.host_at(node["ipAddress"]).cut_power()
    wait_for(lambda: long_task(client)["executionInfo"]["requeueCount"], cluster.lease + PATIENCE)
    requeued = time.perf_counter() - start
    wait_for(lambda: long_task(client)["state"] == "running", PATIENCE)
    running = time.perf_counter() - start
    print(f"Power cut, lease {cluster.lease} s: requeued after {requeued:.1f} s, running again after {running:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("--tasks", type=positive, default=5000, help="tasks in each run (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each kind (default: %(default)s)")
    parser.add_argument("--lease", type=positive, default=60, help="the server's --lease (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="batchyard-bench-") as directory, Network(Path(directory)) as network:
        cluster = Cluster(network, {"ash": [], "birch": []}, arguments.lease)
        with cluster.server.client() as client:
            ratio = compare(client, Path(directory), arguments.tasks, arguments.rounds)
            client.request("POST", "/jobs/short/tasks", body={"id": "long", "commandLine": "sleep infinity"})
            wait_for(lambda: long_task(client)["state"] == "running")
            time_network_cut(client, cluster)
            time_power_cut(client, cluster)
    if ratio < LOWEST_RATIO:
        sys.exit(f"The ratio is below the target of {LOWEST_RATIO}.")


if __name__ == "__main__":
    main()
