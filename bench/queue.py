"""Fills one job whose pool has no node, and looks at the server on the way."""

import statistics
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from batchyard.client.http import Client
from bench.account import counts, prepare, serving, submit
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.usage import peak_megabytes

# What "as fast as" allows for the drift of a machine's speed.
_LAST_TENTH_LIMIT = 1.2
_READS = {
    "counts": ("/jobs/queue/taskcounts", {}),
    "a page": ("/jobs/queue/tasks", {}),
    "a page of active tasks": ("/jobs/queue/tasks", {"$filter": "state eq 'active'"}),
}


@dataclass(frozen=True)
class Checkpoint:
    tasks: int
    seconds: float
    last_tenth_to_first: float
    read_ms: dict[str, float]
    megabytes: float


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    small, medium, large = checkpoints = _fill(directory, sizes)
    show_table(
        ("Queued", "Seconds to add", "Last tenth to first", "Peak MB", *(f"ms for {name}" for name in _READS)),
        map(_row, checkpoints),
    )
    some, all_ = f"{medium.tasks:,} queued", f"{large.tasks:,} queued"
    return [
        at_most(f"{some}: the server's peak memory", medium.megabytes, 150, " MB"),
        at_most(f"{some}: time to add the last tenth, to the first", medium.last_tenth_to_first, _LAST_TENTH_LIMIT),
        at_most(f"{all_}: time to add, to that for {medium.tasks:,}", large.seconds / medium.seconds, 12),
        at_most(f"{all_}: the server's peak memory", large.megabytes, 250, " MB"),
        *(
            at_most(f"{all_}: time for {name}, to that at {small.tasks:,}", large.read_ms[name] / before, 2)
            for name, before in small.read_ms.items()
        ),
    ]


def _fill(directory: Path, sizes: Sizes) -> list[Checkpoint]:
    """Only the adding is on the clock."""
    stops = [max(sizes.queued, 1000) // part for part in (100, 10, 1)]
    marks = sorted({0, *(mark for stop in stops for mark in (stop // 10, stop - stop // 10, stop))})
    checkpoints, clock = [], {0: 0.0}
    with serving(directory / "data") as (server, client):
        prepare(client, "queue", nodes=0)
        for first, end in pairwise(marks):
            start = time.perf_counter()
            submit(client, "queue", range(first, end))
            clock[end] = clock[first] + time.perf_counter() - start
            if end not in stops:
                continue
            if (active := counts(client, "queue")["active"]) != end:
                raise RuntimeError(f"{active} tasks are queued, of {end}")
            slowing = (clock[end] - clock[end - end // 10]) / clock[end // 10]
            reads = {name: _median_ms(client, *read, sizes.reads) for name, read in _READS.items()}
            checkpoints.append(Checkpoint(end, clock[end], slowing, reads, peak_megabytes(server.pid)))
    return checkpoints


def _median_ms(client: Client, path: str, query: dict[str, str], reads: int) -> float:
    samples = []
    for _ in range(reads):
        start = time.perf_counter()
        client.request("GET", path, query=query)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1000


def _row(point: Checkpoint) -> list[str]:
    figures = (point.seconds, point.last_tenth_to_first, point.megabytes, *point.read_ms.values())
    return [f"{point.tasks:,}", *(f"{figure:.2f}" for figure in figures)]
