"""Starts a server on many finished tasks, and one on an empty account, in turns."""

import os
import statistics
import time
from pathlib import Path

from bench.account import add_job, connect, counts, serving
from bench.history import make_finished_job
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from tests.support.server import ServerProcess

_REALLY_RUN = 100


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    empty, full = directory / "empty", directory / "full"
    make_finished_job(full, "past", sizes.stored, _REALLY_RUN)
    with serving(empty):
        os.sync()
    rounds = [(_time_start(empty, f"new-{n}"), _time_start(full, f"new-{n}")) for n in range(sizes.rounds)]
    with serving(full) as (_, client):
        last = client.get(f"/jobs/past/tasks/task-{sizes.stored - 1}")
        if counts(client, "past")["succeeded"] != sizes.stored or last["state"] != "completed":
            raise RuntimeError("the server does not show the stored tasks")
    show_table(
        ("Finished tasks stored", "Seconds to start, median", "Slowest"),
        [
            (f"{stored:,}", f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")
            for stored, seconds in zip((0, sizes.stored), zip(*rounds, strict=True), strict=True)
        ],
    )
    ratio = statistics.median(with_tasks / without for without, with_tasks in rounds)
    return [at_most(f"Restart with {sizes.stored:,} finished tasks, to an empty start", ratio, 2)]


def _time_start(directory: Path, job: str) -> float:
    """Seconds until the server announces itself, plus those of a first write."""
    launched = time.time()
    with ServerProcess(directory) as server, connect(server) as client:
        # The file's own time, because ServerProcess looks for it only now and then.
        announced = (directory / "endpoint").stat().st_mtime
        start = time.perf_counter()
        add_job(client, job, pool="none")
        return announced - launched + time.perf_counter() - start
