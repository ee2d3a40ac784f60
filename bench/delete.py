"""Removes a large job, and watches what that does to another job and its client."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from batchyard.client.http import Client
from bench.account import PATIENCE, TASKS_PER_REQUEST, connect, counts, is_erased, prepare, serving, submit
from bench.history import make_finished_job
from bench.options import Sizes
from bench.report import Verdict, at_least, at_most, show_table
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

# What "not held up" means, against the same while nothing is removed.
_LONGEST_ADDED_MS = 100
_P99_ADDED_MS = 25
_SHARE_OF_RATE = 0.5

_PAUSE = 0.01
_SYNC_SECONDS = 0.5
# More than a node prefetches, so that the job never runs dry.
_BACKLOG = 1000


@dataclass(frozen=True)
class Watch:
    seconds: float
    requests: int
    p99_ms: float
    longest_ms: float
    tasks_per_second: float


class Bystander:
    """A job of short tasks that never ends, with a client that reads and writes in turns."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._added = _BACKLOG
        prepare(client, "other")
        submit(client, "other", range(_BACKLOG))

    def watch(self, least_seconds: float, is_over: Callable[[], bool] = lambda: True) -> Watch:
        start, before, waits = time.perf_counter(), counts(self._client, "other"), []
        while True:
            began = time.perf_counter()
            seen = counts(self._client, "other")
            read = time.perf_counter()
            self._write(seen["active"])
            waits += [read - began, time.perf_counter() - read]
            if read - start >= least_seconds and is_over():
                break
            time.sleep(_PAUSE)
        waits.sort()
        rate = (seen["succeeded"] - before["succeeded"]) / (read - start)
        return Watch(read - start, len(waits), waits[math.ceil(len(waits) * 0.99) - 1] * 1000, waits[-1] * 1000, rate)

    def _write(self, backlog: int) -> None:
        if backlog < _BACKLOG:
            submit(self._client, "other", range(self._added, self._added + TASKS_PER_REQUEST))
            self._added += TASKS_PER_REQUEST
        else:
            self._client.request("PATCH", "/jobs/other", body={"metadata": [{"name": "at", "value": str(time.time())}]})


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    make_finished_job(directory / "finished", "doomed", sizes.doomed, sizes.directories)
    cases = {
        f"Terminating {sizes.doomed:,} queued": _compare(directory / "terminated", _terminate, sizes.doomed, sizes),
        f"Deleting {sizes.doomed:,} queued": _compare(directory / "deleted", _delete, sizes.doomed, sizes),
        f"Deleting {sizes.doomed:,} finished": _compare(directory / "finished", _delete, 0, sizes),
    }
    show_table(
        ("Before, and during", "Seconds", "Other requests", "p99 ms", "Longest ms", "The other job's tasks/s"),
        [_row(name, *watches) for name, watches in cases.items()],
    )
    return [verdict for name, watches in cases.items() for verdict in _judge(name, *watches)]


def _compare(directory: Path, remove: Callable, to_queue: int, sizes: Sizes) -> tuple[Watch, Watch]:
    with serving(directory) as (server, client), connect(server) as remover, ThreadPoolExecutor(1) as thread:
        if to_queue:
            prepare(client, "doomed", nodes=0)
            submit(client, "doomed", range(to_queue))
        os.sync()
        bystander = Bystander(client)
        # The node takes a moment to reach its full rate.
        wait_for(lambda: counts(client, "other")["succeeded"])
        with _steady_writeback():
            bystander.watch(sizes.watch / 4)
            calm = bystander.watch(sizes.watch)
            removal = thread.submit(remove, server, remover)
            during = bystander.watch(sizes.watch, removal.done)
        removal.result()
    return calm, during


@contextmanager
def _steady_writeback() -> Iterator[None]:
    """Left alone, the kernel writes the other job's directories in rare bursts, and a commit waits behind each.

    The longer watch would meet one and the shorter would not, whether or not anything is removed.
    """
    is_over = threading.Event()

    def sync() -> None:
        while not is_over.wait(_SYNC_SECONDS):
            os.sync()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(sync)
        try:
            yield
        finally:
            is_over.set()


def _terminate(_: ServerProcess, client: Client) -> None:
    client.request("POST", "/jobs/doomed/terminate", body={})
    wait_for(lambda: client.get("/jobs/doomed")["state"] == "completed", PATIENCE)


def _delete(server: ServerProcess, client: Client) -> None:
    client.request("DELETE", "/jobs/doomed")
    wait_for(lambda: is_erased(server, client, "doomed"), PATIENCE)


def _row(name: str, calm: Watch, during: Watch) -> list[str]:
    forms = {"seconds": ".1f", "requests": "d", "p99_ms": ".1f", "longest_ms": ".1f", "tasks_per_second": ".0f"}
    return [name, *(f"{getattr(calm, each):{form}}, {getattr(during, each):{form}}" for each, form in forms.items())]


def _judge(name: str, calm: Watch, during: Watch) -> list[Verdict]:
    share = during.tasks_per_second / calm.tasks_per_second if calm.tasks_per_second else math.nan
    return [
        at_most(f"{name}: added to the longest request", during.longest_ms - calm.longest_ms, _LONGEST_ADDED_MS, " ms"),
        at_most(f"{name}: added to the p99 of requests", during.p99_ms - calm.p99_ms, _P99_ADDED_MS, " ms"),
        at_least(f"{name}: another job's rate, to that before", share, _SHARE_OF_RATE),
    ]
