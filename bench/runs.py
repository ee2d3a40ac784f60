"""One timed run of the workload, by the bare launcher or by a real server."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.account import PROGRAM, SLOTS, prepare, server_and_agent, serving, time_tasks
from bench.usage import children_cpu, own_cpu

_SOURCES = Path(__file__).parent


@dataclass(frozen=True)
class Run:
    tasks_per_second: float
    # By the part that spent it.
    cpu_ms_per_task: dict[str, float]


@dataclass(frozen=True)
class Launcher:
    label: str
    command: list[str]


def build_launcher(directory: Path) -> Launcher:
    compiler = shutil.which("cc")
    if compiler is None:
        label = "Python FALLBACK (no C compiler; it is slower, so the ratio reads high)"
        return Launcher(label, [sys.executable, "-S", str(_SOURCES / "bare.py")])
    subprocess.run([compiler, "-O2", "-o", directory / "bare", _SOURCES / "bare.c"], check=True)
    return Launcher("C", [str(directory / "bare")])


def run_bare(launcher: Launcher, directory: Path, tasks: int, slots: int = SLOTS) -> Run:
    directory.mkdir()
    cpu_before, start = children_cpu(psutil.Process()), time.perf_counter()
    commands = [[*launcher.command, directory, str(slot), str(slots), str(tasks), PROGRAM] for slot in range(slots)]
    loops = [subprocess.Popen(command) for command in commands]
    if any([loop.wait() for loop in loops]):  # noqa: C419 (every loop must be waited for)
        raise RuntimeError("the bare launcher failed")
    rate = tasks / (time.perf_counter() - start)
    return Run(rate, {"all": (children_cpu(psutil.Process()) - cpu_before) * 1000 / tasks})


def run_batchyard(directory: Path, tasks: int, slots: int = SLOTS) -> Run:
    with serving(directory) as (server, client):
        prepare(client, "short", slots)
        parts = {"client": psutil.Process(), **server_and_agent(server)}
        cpu_before = _cpu_by_part(parts)
        rate = time_tasks(client, "short", tasks)
        cpu = _cpu_by_part(parts)
    return Run(rate, {part: (cpu[part] - cpu_before[part]) * 1000 / tasks for part in cpu})


def _cpu_by_part(parts: dict[str, psutil.Process]) -> dict[str, float]:
    shims = parts["agent"].children(recursive=True)
    cpu = {name: own_cpu(process) for name, process in parts.items()}
    return cpu | {"shims": sum(map(own_cpu, shims)), "tasks": sum(map(children_cpu, [parts["agent"], *shims]))}
