"""Deletes directories in the background. A rename frees their paths at once."""

import errno
import itertools
import logging
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from batchyard.agent.descriptors import Descriptor, make_accessible, open_directory, open_entry

log = logging.getLogger(__name__)

# Each level holds a descriptor.
_DEEPEST = 8


class Trash:
    """Any thread may use it. What is left at exit is deleted by the next agent."""

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        self._path = path
        self._prefix = os.urandom(4).hex()
        self._numbers = itertools.count()
        self._doomed: deque[Path] = deque()
        self._lock = threading.Lock()
        self._is_working = False
        for leftover in path.iterdir():
            self.delete(leftover)

    def take(self, parent: int, name: str) -> Path:
        """Move an entry here. It stays until it is passed to `delete`."""
        target = self._path / f"{self._prefix}-{next(self._numbers)}"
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
        """The thread lasts only as long as its work: an idle one would make every launch dearer."""
        with self._lock:
            self._doomed.append(taken)
            # With no thread to be had, the entry waits for the next call.
            with suppress(RuntimeError):
                if not self._is_working:
                    threading.Thread(target=self._work, name="trash", daemon=True).start()
                    self._is_working = True

    def discard(self, parent: int, name: str) -> None:
        self.delete(self.take(parent, name))

    def _next(self) -> Path | None:
        with self._lock:
            self._is_working = bool(self._doomed)
            return self._doomed.popleft() if self._doomed else None

    def _work(self) -> None:
        while path := self._next():
            try:
                with Descriptor(os.open(self._path, os.O_PATH)) as trash:
                    self._remove(trash, path.name, depth=0)
            except OSError as error:
                log.warning("Cannot delete %s: %s", path, error)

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
