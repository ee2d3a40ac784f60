"""A data directory's two locks.

A server holds `server.lock` for as long as it lives. Whoever starts, replaces or stops a server holds `start.lock`
meanwhile. So commands that race start one server, and none slips in between a server and the one that takes over.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from batchyard.client.datadir import DataDirectory, open_private


@contextmanager
def try_lock(path: Path) -> Iterator[TextIO | None]:
    """The locked file, or None if another process holds it."""
    with open(path, "a", opener=open_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        try:
            yield file
        finally:
            # Closing is not enough while another thread's new child still shares the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)


def is_served(data: DataDirectory) -> bool:
    """Only the holder of `start.lock` may ask, as the look would turn away a server that starts just then."""
    if not data.lock.exists():
        return False
    with try_lock(data.lock) as lock:
        return lock is None
