"""How long a person waits for a short command, for a large sweep's first task, and behind many completed jobs."""

import os
import statistics
import time
from pathlib import Path

from bench.account import connect, counts
from bench.commands.shell import BARE_PYTHON, Cost, Shell, growth, median_starts, served_shell
from bench.history import copy_finished_job
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.usage import peak_megabytes
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

_MOST_STARTS = {"batchyard jobs": 12, "squeue": 12, "batchyard run -- true": 20}
# As many as a terminal is shown.
_LIST = "batchyard jobs --limit 40"


def measure_commands(directory: Path, sizes: Sizes) -> list[Verdict]:
    with served_shell(directory) as shell:
        shell.install_slurm_commands()
        lines = [BARE_PYTHON, *_MOST_STARTS]
        seconds = dict(zip(lines, median_starts([(shell, line) for line in lines], sizes.starts), strict=True))
    bare = seconds[BARE_PYTHON]
    show_table(("Command", "ms, median"), [(f"`{line}`", f"{each * 1000:.0f}") for line, each in seconds.items()])
    return [
        at_most(f"`{line}`: starts of a bare Python", seconds[line] / bare, most) for line, most in _MOST_STARTS.items()
    ]


def measure_sweep(directory: Path, sizes: Sizes) -> list[Verdict]:
    (bare,) = median_starts([(Shell(directory), BARE_PYTHON)], sizes.starts)
    amounts = (max(sizes.swept // 10, 1), sizes.swept)
    results = [_submit(directory / str(place), tasks) for place, tasks in enumerate(amounts)]
    show_table(
        ("A sweep's tasks", "Seconds to submit", "CPU seconds", "Seconds to the first task", "The server's peak MB"),
        [
            (f"{tasks:,}", f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{first:.2f}", f"{megabytes:.0f}")
            for tasks, (cost, first, megabytes) in zip(amounts, results, strict=True)
        ],
    )
    subject, ((tenth, _, _), (whole, first, megabytes)) = f"A sweep of {sizes.swept:,}", results
    return [
        at_most(f"{subject}: the server's peak memory", megabytes, 250, " MB"),
        at_most(f"{subject}: starts of a bare Python until the first task", first / bare, 100),
        *growth(subject, tenth, whole),
    ]


def _submit(directory: Path, tasks: int) -> tuple[Cost, float, float]:
    """Also the seconds until a task ran, and the server's peak memory. The first tasks hold the cores."""
    with served_shell(directory) as shell, connect(shell.server) as client:
        os.sync()
        start, mark = time.time(), shell.folder / "started"
        # Appending nothing leaves the file with the time at which the first task made it.
        cost = shell.run(f"batchyard run -d --array 1-{tasks} -- sh -c ': {{i}} >> started; exec sleep 3600'")
        wait_for(mark.exists)
        seen = counts(client, cost.output.strip())
        if seen["active"] + seen["running"] != tasks:
            raise RuntimeError(f"{tasks} tasks were submitted, and the server has {seen}")
        return cost, mark.stat().st_mtime - start, peak_megabytes(shell.server.pid)


def measure_history(directory: Path, sizes: Sizes) -> list[Verdict]:
    accounts = {directory / "empty/data": 0, directory / "full/data": sizes.completed}
    for data, jobs in accounts.items():
        _store_jobs(data, jobs)
    rounds = [[_visit(*account, sizes) for account in accounts.items()] for _ in range(sizes.command_rounds)]
    empty, full = ([*map(statistics.median, zip(*visits, strict=True))] for visits in zip(*rounds, strict=True))
    show_table(
        ("Completed jobs", "Seconds to start", "Seconds to list", "The server's peak MB"),
        [(f"{jobs:,}", *(f"{each:.2f}" for each in row)) for jobs, row in ((0, empty), (sizes.completed, full))],
    )
    subjects = ("the server's start", "`batchyard jobs`", "the server's peak memory")
    return [
        at_most(f"{sizes.completed:,} completed jobs: {subject}, to an empty account's", figure / base, 1.5)
        for subject, figure, base in zip(subjects, full, empty, strict=True)
    ]


def _store_jobs(data: Path, jobs: int) -> None:
    """One job runs, and the others are copies. With none it is deleted, so both accounts have a pool and an agent."""
    with ServerProcess(data) as server:
        shell = Shell(data.with_name("home"), server)
        shell.install_slurm_commands()
        shell.run("sbatch --wait --wrap true")
        if not jobs:
            with connect(server) as client:
                client.request("DELETE", "/jobs/1")
    if jobs:
        copy_finished_job(data, "1", jobs - 1)


def _visit(data: Path, jobs: int, sizes: Sizes) -> tuple[float, float, float]:
    """Seconds to start and to list, and the server's peak memory."""
    os.sync()
    start = time.time()
    with ServerProcess(data) as server, connect(server) as client:
        started = (data / "endpoint").stat().st_mtime - start
        (listed,) = median_starts([(Shell(data.with_name("home"), server), _LIST)], max(sizes.starts // 3, 1))
        if jobs and client.get(f"/jobs/{jobs}")["state"] != "completed":
            raise RuntimeError("the server does not show the stored jobs as completed")
        return started, listed, peak_megabytes(server.pid)
