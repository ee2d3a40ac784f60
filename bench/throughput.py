"""Short tasks through the bare launcher, Batchyard and the peers, in turns."""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.options import Sizes
from bench.report import Verdict, at_least, show_table
from bench.runs import Run, build_launcher, run_bare, run_batchyard

Runner = Callable[[Path, int, int], Run]

_OURS = "Batchyard"


def measure(directory: Path, sizes: Sizes, peers: dict[str, Runner]) -> list[Verdict]:
    launcher = build_launcher(directory)
    floor = f"Floor in {launcher.label}"
    always = {floor: partial(run_bare, launcher), _OURS: run_batchyard}
    verdicts = []
    for slots in (2, 8):
        runs: dict[str, list[Run]] = {}
        for number in range(sizes.rounds):
            for place, (name, run) in enumerate((always | peers if number < sizes.peer_rounds else always).items()):
                # Files stay until the end, and each run starts with none of the last one's left to write back.
                os.sync()
                runs.setdefault(name, []).append(run(directory / f"{slots}-{number}-{place}", sizes.tasks, slots))
                rate = runs[name][-1].tasks_per_second
                print(f"{slots} slots, round {number + 1}, {name}: {rate:,.0f} tasks/s", file=sys.stderr)
        subject = f"{sizes.tasks:,} tasks on {slots} slots"
        show_table(
            (subject, "Tasks/s, median", "To the floor, median", "Range", "CPU ms a task"),
            [_row(name, runs[name], runs[floor]) for name in runs],
        )
        verdicts.append(at_least(f"{subject}: rate to the floor's", _lead(runs[_OURS], runs[floor]), 0.6))
        for peer in peers:
            lead = _lead(runs[_OURS], runs[peer])
            verdicts.append(Verdict(f"{subject}: rate to that of {peer}", f"{lead:.2f}", "above 1", lead > 1))
    return verdicts


def _ratios(runs: list[Run], others: list[Run]) -> list[float]:
    """Of the rounds in which both ran."""
    return [run.tasks_per_second / other.tasks_per_second for run, other in zip(runs, others, strict=False)]


def _lead(runs: list[Run], others: list[Run]) -> float:
    return statistics.median(_ratios(runs, others))


def _row(name: str, runs: list[Run], floor: list[Run]) -> list[str]:
    rate, ratios = statistics.median(run.tasks_per_second for run in runs), _ratios(runs, floor)
    cpu = {part: statistics.median(run.cpu_ms_per_task[part] for run in runs) for part in runs[0].cpu_ms_per_task}
    split = ": " + ", ".join(f"{part} {ms:.2f}" for part, ms in cpu.items()) if len(cpu) > 1 else ""
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return [name, f"{rate:,.0f}", f"{statistics.median(ratios):.2f}", spread, f"{sum(cpu.values()):.2f}{split}"]
