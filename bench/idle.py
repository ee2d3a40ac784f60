"""Watches a server and its agent that have done some work and now have none."""

import time
from pathlib import Path

from bench.account import connect, prepare, server_and_agent, time_tasks
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.usage import own_cpu, wake_ups
from tests.support.server import ServerProcess

# A loop that looks even once a second fails this.
_WAKE_UPS_A_SECOND = 0.5
_TASKS = 20


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    with ServerProcess(directory / "data") as server:
        with connect(server) as client:
            prepare(client, "idle")
            time_tasks(client, "idle", _TASKS)
        # What the last tasks left to do is not idling.
        time.sleep(sizes.rest / 10)
        processes = server_and_agent(server)
        before = {name: (own_cpu(process), wake_ups(process.pid)) for name, process in processes.items()}
        time.sleep(sizes.rest)
        percent, wakes = {}, {}
        for name, (cpu, threads) in before.items():
            percent[name] = (own_cpu(processes[name]) - cpu) * 100 / sizes.rest
            woken = sum(count - threads.get(thread, 0) for thread, count in wake_ups(processes[name].pid).items())
            wakes[name] = woken / sizes.rest
    show_table(
        (f"Idle for {sizes.rest:g} s", "% of a core", "Wake-ups a second"),
        [(name.capitalize(), f"{percent[name]:.2f}", f"{wakes[name]:.2f}") for name in processes],
    )
    total = sum(percent.values())
    return [
        Verdict("Idle server and agent: share of a core", f"{total:.2f}%", "under 1%", total < 1),
        *(at_most(f"Idle {name}: wake-ups a second", rate, _WAKE_UPS_A_SECOND) for name, rate in wakes.items()),
    ]
