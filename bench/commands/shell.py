"""Runs a command line beside a server, and measures both."""

import fcntl
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.account import PATIENCE, install_commands
from bench.report import Verdict, at_most
from bench.usage import children_cpu, own_cpu, peak_megabytes
from tests.support.server import ServerProcess

BARE_PYTHON = "python -c pass"
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    # The sum of the peaks of the command, the server and their descendants.
    megabytes: float
    output: str


class Shell:
    """Its commands see the same few variables whoever runs the benchmark."""

    def __init__(self, folder: Path, server: ServerProcess | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.server = folder, server
        path = os.pathsep.join(map(str, (folder / "bin", Path(sys.executable).parent, os.environ["PATH"])))
        data = server.data if server else folder / "data"
        self._environment = {"PATH": path, "HOME": str(folder), "BATCHYARD_DATA": str(data)}

    def install_slurm_commands(self) -> None:
        install_commands(self.folder / "bin")

    def run(self, line: str) -> Cost:
        return self._measure(["sh", "-c", line])

    def start_seconds(self, line: str) -> float:
        """With no shell, whose own start would add to both sides of a ratio and shrink it."""
        return self._measure(line.split()).seconds

    def _measure(self, command: list[str]) -> Cost:
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            # Otherwise two of `cat` at once may copy to the same offset, and one's output is lost.
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
            cpu, start = self._cpu(), time.perf_counter()
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            megabytes = _wait(process)
            seconds, cpu = time.perf_counter() - start, self._cpu() - cpu
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                raise RuntimeError(f"{command} exited with {process.returncode}:\n{errors.read()[-2000:]}")
            return Cost(seconds, cpu, megabytes + _peaks(self._service()), output.read())

    def _service(self) -> list[psutil.Process]:
        return _tree(self.server.pid) if self.server else []

    def _cpu(self) -> float:
        seconds = children_cpu(psutil.Process())
        for process in self._service():
            with suppress(psutil.NoSuchProcess):
                seconds += own_cpu(process) + children_cpu(process)
        return seconds


@contextmanager
def served_shell(directory: Path) -> Iterator[Shell]:
    """On a new server that has run one job, so that its agent is up."""
    with ServerProcess(directory / "data") as server:
        shell = Shell(directory / "home", server)
        shell.run("batchyard run -- true")
        yield shell


def median_starts(turns: Sequence[tuple[Shell, str]], samples: int) -> list[float]:
    """The commands take turns. The first turn fills caches, and is not counted."""
    rounds = [[shell.start_seconds(line) for shell, line in turns] for _ in range(1 + samples)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


def growth(subject: str, tenth: Cost, whole: Cost) -> list[Verdict]:
    return [
        # A fifth is allowed for the drift of a machine's speed.
        at_most(f"{subject}: time, to that for a tenth", whole.seconds / tenth.seconds, 12),
        at_most(f"{subject}: memory, to that for a tenth", whole.megabytes / tenth.megabytes, 10),
    ]


def _wait(process: subprocess.Popen) -> float:
    """Return the most memory seen. `wait4` would count that of this process, from which the child was forked."""
    megabytes, deadline, descriptor = 0.0, time.monotonic() + PATIENCE, os.pidfd_open(process.pid)
    try:
        while not select.select([descriptor], [], [], _SAMPLE_SECONDS)[0]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{process.args} did not end")
            megabytes = max(megabytes, _peaks(_tree(process.pid)))
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    finally:
        os.close(descriptor)
        process.wait()
    return megabytes


def _tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _peaks(processes: list[psutil.Process]) -> float:
    megabytes = 0.0
    for process in processes:
        # A zombie's status has no figures for memory.
        with suppress(OSError, TypeError):
            megabytes += peak_megabytes(process.pid)
    return megabytes
