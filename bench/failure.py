"""Kill one process of a JAX run, and time how long the others take to be gone: alone, and as a gang."""

import argparse
import os
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from batchyard.model.protocol.coordinator import CoordinatorConfig, Peer
from batchyard.model.specs.gangs import Framework
from batchyard.training.environment import member_defaults, member_environment
from tests.support.gangs import PATIENCE, Gang, command_line
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

LOWEST_RATIO = 20
SIZE = 2
# Not rank 0: that hosts JAX's own service, so the others would notice its death by their sockets.
VICTIM = 1
ROUNDS = 5


def time_alone(directory: Path) -> float:
    """JAX with its own service in rank 0 and its default timeouts. Of Batchyard, only the variables are used."""
    directory.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    peers = tuple(Peer(role="worker", index=rank, node_id="", address=address) for rank in range(SIZE))
    coordinator_config = CoordinatorConfig(
        address=address, attempt=1, framework=Framework.JAX, hosted=False, startup_timeout=0, peers=peers
    )
    command = shlex.split(command_line("endless.py", "jax", directory))
    environments = [
        member_defaults(coordinator_config, rank) | member_environment(coordinator_config, rank) for rank in range(SIZE)
    ]
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for environment in environments
    ]
    try:
        wait_for(lambda: len(list(directory.glob("*.pid"))) == SIZE, PATIENCE)
        start = time.perf_counter()
        processes[VICTIM].kill()
        for process in processes:
            process.wait(timeout=600)
        return time.perf_counter() - start
    finally:
        for process in processes:
            process.kill()


def time_gang(client: Client, directory: Path) -> float:
    """The clock stops when a client sees the task completed, which is after its processes are gone."""
    directory.mkdir()
    gang = Gang(client, directory, "jax", SIZE)
    pids = gang.await_training()
    start = time.perf_counter()
    os.kill(pids[VICTIM], signal.SIGKILL)
    failure = gang.await_failure()
    seconds = time.perf_counter() - start
    if failure.get("Rank") != str(VICTIM) or any(map(is_alive, pids)):
        raise RuntimeError(f"the gang was not stopped for rank {VICTIM}: {failure}")
    gang.delete()
    return seconds


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.failure", description=__doc__).parse_args()
    print(f"{SIZE} JAX processes; rank {VICTIM} is killed. Load {os.getloadavg()[0]:.1f}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="batchyard-bench-") as name:
        directory = Path(name)
        with (
            ServerProcess(directory / "data") as server,
            Client(Credentials(server.endpoint, server.account, server.key)) as client,
        ):
            times = [time_gang(client, directory / f"gang-{number}") for number in range(ROUNDS)]
        ours = statistics.median(times)
        print(
            f"As a gang: {ours:.2f} s, the median of {ROUNDS} (from {min(times):.2f} to {max(times):.2f})", flush=True
        )
        alone = time_alone(directory / "alone")
    print(f"JAX alone: {alone:.1f} s\nRatio: {alone / ours:.0f}")
    if alone / ours < LOWEST_RATIO:
        sys.exit(f"The ratio is below the target of {LOWEST_RATIO}.")


if __name__ == "__main__":
    main()
