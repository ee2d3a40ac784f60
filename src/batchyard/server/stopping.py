"""Stops a data directory's server from outside, for `batchyard stop`."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from batchyard.client.datadir import DataDirectory
from batchyard.client.locks import is_served
from batchyard.client.provenance import why_not_ours
from batchyard.engines.base import EngineError
from batchyard.engines.local.engine import end_orphans
from batchyard.host.home import Home
from batchyard.server.locks import POLL_SECONDS, LockOwner, holding_start_lock
from batchyard.server.options import ServerError

# An ordinary stop is over sooner than this.
_SECONDS_BEFORE_NOTICE = 5


class Stopped(Enum):
    NOTHING = auto()
    SERVER = auto()
    # It was started with --keep-tasks.
    SERVER_BUT_NOT_TASKS = auto()
    # Those that an earlier server had left running.
    TASKS = auto()


def stop_server(data: DataDirectory, say: Callable[[str], None]) -> Stopped:
    """Returns when the processes are gone. KeyboardInterrupt cuts short the tasks' grace, and a second is raised."""
    try:
        if not data.lock.exists() and not data.start_lock.exists():
            return Stopped.NOTHING
        # A server that is in sight may be stopped by whoever may signal it.
        if LockOwner.of(data.lock) is None and (cause := why_not_ours(data)):
            raise ServerError(f"Cannot stop a server on {data.path}, as {cause}")
        with holding_start_lock(data):
            return _stop(data, Home(data.machine), say)
    except OSError as fault:
        raise ServerError(f"Cannot use the data directory {data.path}: {fault.strerror}.") from fault
    except EngineError as fault:
        raise ServerError(f"Tasks may still be running. {fault}") from fault


def _stop(data: DataDirectory, home: Home, say: Callable[[str], None]) -> Stopped:
    server = LockOwner.of(data.lock)
    if server is None and is_served(data):
        raise ServerError(
            f"The server on {data.path} is of an earlier release, is part of another program, or runs in another "
            "container. Stop it where it was started."
        )
    # Also beforehand, in case this command does not live to see the end.
    with suppress(OSError):
        data.stop_mark.touch()
    if server is not None:
        _end(server, say)
    try:
        data.stop_mark.touch()
    except OSError as fault:
        say(f"Any command may let the work go on, as {data.stop_mark} cannot be written: {fault.strerror}.")
    if server is not None:
        return Stopped.SERVER_BUT_NOT_TASKS if LockOwner.of(home.pid_file) else Stopped.SERVER
    data.withdraw()
    if home.was_left_clean():
        return Stopped.NOTHING
    # By a signal, which an agent of any release understands.
    if agent := LockOwner.of(home.pid_file):
        _end(agent, say)
    if not home.was_left_clean():
        asyncio.run(end_orphans(home))
    return Stopped.TASKS


def _end(owner: LockOwner, say: Callable[[str], None]) -> None:
    try:
        owner.signal(signal.SIGTERM)
        if not _wait(owner, _SECONDS_BEFORE_NOTICE):
            say("Waiting for running tasks to save their work. Ctrl-C cuts their grace short.")
            _wait(owner)
    except KeyboardInterrupt:
        owner.signal(signal.SIGTERM)
        _wait(owner)


def _wait(owner: LockOwner, seconds: float = float("inf")) -> bool:
    deadline = time.monotonic() + seconds
    while owner.is_alive and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return not owner.is_alive
