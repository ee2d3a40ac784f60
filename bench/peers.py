"""Runs a peer in its own environment and in a network namespace with no route out, and ends all that it started."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from bench.account import PATIENCE, PROGRAM
from bench.runs import Run
from tests.support.waiting import wait_for

_ROOT = Path(__file__).parent.parent
INSTALLED = _ROOT / ".venv-peers" / "has-peers"
_COMMAND = [_ROOT / "tests/support/offline.sh", INSTALLED.parent / "bin/python", "-m", "bench.peer_programs"]
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps Ray to the loopback address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "TQDM_DISABLE": "1",
}


def run_peer(name: str, directory: Path, tasks: int, slots: int) -> Run:
    directory.mkdir()
    log, figures = directory.with_suffix(".log"), directory.with_suffix(".json")
    # Ray's sockets need a short path, and it leaves a token in the home directory.
    with tempfile.TemporaryDirectory(prefix="") as scratch, log.open("wb") as output:
        peer = subprocess.Popen(
            [*_COMMAND, name, directory, str(tasks), str(slots), PROGRAM, figures],
            cwd=_ROOT,
            env=os.environ | _SETTINGS | {"TMPDIR": scratch, "HOME": scratch},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = peer.wait(PATIENCE)
        finally:
            peer.kill()
            peer.wait()
            wait_for(lambda: not _kill_session(peer.pid))
    if status:
        raise RuntimeError(f"{name} exited with {status}:\n{log.read_text()[-4000:]}")
    for entry in ("wd", "stdout.txt", "stderr.txt"):
        if (made := len(list(directory.glob(f"task-*/{entry}")))) != tasks:
            raise RuntimeError(f"{name} made {entry} for {made} of {tasks} tasks")
    told = json.loads(figures.read_text())
    # A peer's client may learn of the end well after it, so the clock stops when the last task starts.
    end = max(file.stat().st_mtime for file in directory.glob("task-*/stdout.txt"))
    return Run(tasks / (end - told["start"]), {"all": told["cpu"] * 1000 / tasks})


def _kill_session(session: int) -> list[int]:
    killed = []
    for pid in psutil.pids():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)
    return killed


RUNNERS = {name: partial(run_peer, name) for name in ("HyperQueue", "Ray", "Dask")}
