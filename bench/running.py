"""Measures what tasks that merely run cost their machine in Batchyard's own memory and CPU time."""

import time
from pathlib import Path

import psutil

from bench.account import prepare, server_and_agent, serving, submit
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.usage import own_cpu
from tests.support.processes import shims_of
from tests.support.waiting import wait_for

_TASKS = 100
_MOST_MEGABYTES = 5


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    with serving(directory / "data") as (server, client):
        prepare(client, "running", _TASKS)
        agent = server_and_agent(server)["agent"]
        # The fork server is left out, so that it counts as a cost of the tasks.
        before = agent.memory_full_info().pss
        submit(client, "running", range(_TASKS), lambda number: {"id": f"task-{number}", "commandLine": "sleep 3600"})
        wait_for(lambda: sum(each.name() == "sleep" for each in agent.children(recursive=True)) == _TASKS)
        ours: list[psutil.Process] = [agent, *shims_of(agent.pid)]
        cpu = sum(map(own_cpu, ours))
        time.sleep(sizes.rest)
        percent = (sum(map(own_cpu, ours)) - cpu) * 100 / sizes.rest
        megabytes = (sum(each.memory_full_info().pss for each in ours) - before) / _TASKS / 1e6
    show_table(
        (f"{_TASKS} tasks that sleep", "MB a task (PSS)", "% of a core in all"),
        [("Agent and shims", f"{megabytes:.1f}", f"{percent:.1f}")],
    )
    return [at_most("A running task: MB of Batchyard's own", megabytes, _MOST_MEGABYTES)]
