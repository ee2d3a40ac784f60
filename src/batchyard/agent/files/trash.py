"""Deletes directories in the background. A rename frees their paths at once."""

import errno
import heapq
import itertools
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchyard.backoff import delays
from batchyard.host.descriptors import Descriptor, make_accessible, open_directory, open_entry

log = logging.getLogger(__name__)

# Each level holds a descriptor.
_DEEPEST = 8
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 600.0


class _Turn(NamedTuple):
    due: float
    # No two turns share it, so the heap never compares what follows.
    path: Path
    # None for the first try.
    pauses: Iterator[float] | None


class Trash:
    """Any thread may use it. What is left at exit is deleted by the next agent."""

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        self._path = path
        self._prefix = os.urandom(4).hex()
        self._numbers = itertools.count()
        self._turns: list[_Turn] = []
        self._changed = threading.Condition()
        self._is_working = False
        for leftover in path.iterdir():
            self.delete(leftover)

    def new_path(self) -> Path:
        """A free one in the trash. What is put there stays until it is passed to `delete`."""
        # Someone who needed the space may have removed it.
        self._path.mkdir(mode=0o700, exist_ok=True)
        return self._path / f"{self._prefix}-{next(self._numbers)}"

    def take(self, parent: int, name: str) -> Path:
        """Move an entry here. It stays until it is passed to `delete`."""
        target = self.new_path()
        try:
            os.rename(name, target, src_dir_fd=parent)
        except PermissionError:
            # Moving a directory takes write access to it and to its parent, which a task may have taken away.
            make_accessible(parent)
            with open_entry(parent, name) as entry:
                make_accessible(entry)
            os.rename(name, target, src_dir_fd=parent)
        return target

    def delete(self, taken: Path) -> None:
        self._schedule(taken, None)

    def discard(self, parent: int, name: str) -> None:
        self.delete(self.take(parent, name))

    def _schedule(self, path: Path, pauses: Iterator[float] | None) -> None:
        """The thread lasts only as long as its work: an idle one would make every launch dearer."""
        pause = 0 if pauses is None else next(pauses)
        with self._changed:
            heapq.heappush(self._turns, _Turn(time.monotonic() + pause, path, pauses))
            self._changed.notify()
            # With no thread to be had, the entry waits for the next call.
            with suppress(RuntimeError):
                if not self._is_working:
                    threading.Thread(target=self._work, name="trash", daemon=True).start()
                    self._is_working = True

    def _next(self) -> _Turn | None:
        with self._changed:
            while self._turns and (seconds := self._turns[0].due - time.monotonic()) > 0:
                self._changed.wait(seconds)
            self._is_working = bool(self._turns)
            return heapq.heappop(self._turns) if self._turns else None

    def _work(self) -> None:
        while turn := self._next():
            try:
                with suppress(FileNotFoundError), Descriptor(os.open(self._path, os.O_PATH)) as trash:
                    self._remove(trash, turn.path.name, depth=0)
            except OSError as error:
                # A task may still be writing there, or descriptors may be short.
                if turn.pauses is None:
                    log.warning("Cannot delete %s, and will try again: %s", turn.path, error)
                self._schedule(turn.path, turn.pauses or delays(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS))

    def _remove(self, parent: int, name: str, depth: int) -> None:
        """No tree is too deep: what lies far down moves up into the trash for a turn of its own."""
        if _remove_leaf(parent, name):
            return
        if depth == _DEEPEST:
            self.discard(parent, name)
            return
        with open_directory(parent, name) as directory:
            self._empty(directory, depth + 1)
        os.rmdir(name, dir_fd=parent)

    def _empty(self, directory: Descriptor, depth: int) -> None:
        """An entry that cannot go does not keep the others. The first such fault is raised at the end."""
        make_accessible(directory)
        fault = None
        for name in os.listdir(directory.path):
            try:
                self._remove(directory, name, depth)
            except FileNotFoundError:
                pass
            except OSError as error:
                fault = fault or error
        if fault is not None:
            raise fault


def _remove_leaf(parent: int, name: str) -> bool:
    """False for a directory with something in it. A mount point raises, as it is busy, and so is never entered."""
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False
            raise
    return True
