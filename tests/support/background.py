"""The server that a command starts by itself. Like `server.py`, it needs only the standard library."""

import contextlib
import os
import signal
from pathlib import Path

from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


def background_servers(data):
    """The ids of the live ones that were started on this data directory."""
    ending = b"\0batchyard.server\0" + os.fsencode(data) + b"\0"
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().endswith(ending):
                found.append(int(process.name))
    return found


def stop_background(data):
    """End whatever still runs on the data directory, without grace: its background server, agent and tasks."""
    if not os.path.exists(data):
        return
    # An agent that is asked to leave also removes its cgroups.
    for find in (lambda: background_servers(data), ServerProcess(data).processes):
        with contextlib.suppress(TimeoutError):
            wait_for(lambda find=find: not _signal(find(), signal.SIGCONT, signal.SIGTERM), 20)
        wait_for(lambda find=find: not _signal(find(), signal.SIGKILL))


def _signal(pids, *numbers):
    for pid in pids:
        for number in numbers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    return pids
