"""What processes and directories use, as the kernel counts it."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

MEGABYTE = 1_000_000


def peak_megabytes(pid: int) -> float:
    return _status_number(Path(f"/proc/{pid}/status"), "VmHWM") * 1024 / MEGABYTE


def wake_ups(pid: int) -> dict[str, int]:
    """By thread, since the count of a process covers only its first."""
    found = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            found[thread.name] = _status_number(thread / "status", "voluntary_ctxt_switches")
    return found


def own_cpu(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def children_cpu(process: psutil.Process) -> float:
    """Of the children that have ended and been waited for."""
    times = process.cpu_times()
    return times.children_user + times.children_system


def disk_megabytes(directory: Path) -> float:
    blocks = 0
    for parent, directories, files in os.walk(directory):
        for name in directories + files:
            with suppress(FileNotFoundError):
                blocks += Path(parent, name).lstat().st_blocks
    return blocks * 512 / MEGABYTE


def _status_number(status: Path, name: str) -> int:
    return int(re.search(rf"^{name}:\s+(\d+)", status.read_text(), re.MULTILINE)[1])
