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
    with open(path, "a", opener=open_private) as file, _locking(file, fcntl.LOCK_EX) as is_ours:
        yield file if is_ours else None


def is_served(data: DataDirectory) -> bool:
    """The look takes a shared lock for a moment, so a server that finds the file locked must ask this too."""
    try:
        with data.lock.open() as file, _locking(file, fcntl.LOCK_SH) as is_ours:
            return not is_ours
    except (FileNotFoundError, NotADirectoryError):
        return False


@contextmanager
def _locking(file: TextIO, kind: int) -> Iterator[bool]:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        is_ours = False
    else:
        is_ours = True
    try:
        yield is_ours
    finally:
        # Closing is not enough while another thread's new child still shares the descriptor.
        fcntl.flock(file, fcntl.LOCK_UN)
