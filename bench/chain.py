"""Tasks that each wait for the one before, against as many bare launches in a row."""

import os
import statistics
from pathlib import Path

from bench.account import prepare, serving, task, time_tasks
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.runs import build_launcher, run_bare


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    launcher = build_launcher(directory)
    launches, links = [], []
    for number in range(sizes.rounds):
        os.sync()
        launches.append(1000 / run_bare(launcher, directory / f"bare-{number}", sizes.links, slots=1).tasks_per_second)
        with serving(directory / f"ours-{number}") as (_, client):
            prepare(client, "chain", usesTaskDependencies=True)
            os.sync()
            links.append(1000 / time_tasks(client, "chain", sizes.links, _link))
    show_table(
        (f"{sizes.links:,} in a row", "ms each, median", "Fastest round", "Slowest round"),
        [
            (name, *(f"{pick(times):.2f}" for pick in (statistics.median, min, max)))
            for name, times in ((f"Bare launch in {launcher.label}", launches), ("Batchyard link", links))
        ],
    )
    ratio = statistics.median(link / launch for link, launch in zip(links, launches, strict=True))
    return [at_most(f"A chain of {sizes.links:,}: a link, in bare launches", ratio, 6)]


def _link(number: int) -> dict:
    return task(number) | ({"dependsOn": {"taskIds": [task(number - 1)["id"]]}} if number else {})
