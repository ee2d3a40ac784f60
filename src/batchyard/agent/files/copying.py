"""Copies files into a task's working directory, without the cost of a process.

Hard links would be cheaper, but then a task that wrote to a file would change it for all.
"""

import asyncio
import fcntl
import os
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from batchyard.agent.files.rights import Rights
from batchyard.agent.files.users import User
from batchyard.host.descriptors import Descriptor, open_directory

# Linux's FICLONE: on Btrfs and XFS, the copy shares its blocks until either side writes.
_CLONE = 0x40049409
_CHUNK = 16 * 1024 * 1024
_TURN_SECONDS = 0.02

T = TypeVar("T")


class _AbandonedError(Exception):
    pass


class _Turns:
    """Threads that run at once trade the interpreter's lock at each system call, which costs more than the call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends = 0.0

    def take(self, work: Callable[[], T]) -> T:
        """Nobody waits for work that has outlasted its turn, such as a long copy."""
        if not self._lock.acquire(timeout=max(self._ends - time.monotonic(), 0)):
            return work()
        try:
            self._ends = time.monotonic() + _TURN_SECONDS
            return work()
        finally:
            self._lock.release()


_turns = _Turns()


async def in_thread(work: Callable[[], T], on_cancel: Callable[[], object] = lambda: None) -> T:
    """A cancellation is passed on only when the work has ended, so none goes on behind the next launch's back."""
    running = asyncio.get_running_loop().run_in_executor(None, _turns.take, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        on_cancel()
        with suppress(OSError, _AbandonedError):
            await running
        raise


class Copier:
    """It follows no link, as the agent may be root while the directory is the task user's. Modes are kept."""

    def __init__(self, user: User | None) -> None:
        self._abandoned = threading.Event()
        self._user = user
        self.rights = Rights(user.uid if user else None)
        # Until the file system has refused.
        self._may_clone = True

    async def run(self, work: Callable[[], T]) -> T:
        """A cancellation ends the work at its next step of copying."""
        return await in_thread(work, self._abandoned.set)

    def copy_folder(self, source: Descriptor, target: Descriptor) -> None:
        # A try that was cut short may have left some.
        taken = set(os.listdir(target.path))
        for name in os.listdir(source.path):
            status = os.lstat(name, dir_fd=source)
            if stat.S_ISDIR(status.st_mode):
                with open_directory(source, name) as inner, self.make_folder(target, name, status.st_mode) as copy:
                    self.copy_folder(inner, copy)
                continue
            if name in taken:
                os.unlink(name, dir_fd=target)
            self._copy_leaf(source, name, status, target, name)

    def make_folder(self, parent: Descriptor, name: str, mode: int | None = None) -> Descriptor:
        """One that exists is opened as it is."""
        try:
            os.mkdir(name, dir_fd=parent)
        except FileExistsError:
            return open_directory(parent, name)
        with open_directory(parent, name) as folder:
            self.fit_folder(folder, mode)
            return Descriptor(os.dup(folder))

    def fit_folder(self, folder: Descriptor, mode: int | None) -> None:
        if mode is not None:
            os.chmod(folder.path, mode & 0o777 | stat.S_IRWXU)
        self.give(folder)

    def copy_leaf(
        self, source: Descriptor, name: str, target: Descriptor, new_name: str, rights: Rights | None = None
    ) -> None:
        """A file or a link, under a name that is free. `rights` are for a source that a task has had."""
        self._copy_leaf(source, name, os.lstat(name, dir_fd=source), target, new_name, rights)

    def give(self, entry: Descriptor) -> None:
        if self._user is not None:
            os.chown(entry.path, self._user.uid, self._user.gid)

    def go_on(self) -> None:
        """For a step of work under `run`."""
        if self._abandoned.is_set():
            raise _AbandonedError

    def _copy_leaf(
        self, source: int, name: str, status: os.stat_result, target: int, new_name: str, rights: Rights | None = None
    ) -> None:
        self.go_on()
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
        elif stat.S_ISREG(status.st_mode):
            with (
                Descriptor(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=source)) as original,
                Descriptor(os.open(new_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)) as copy,
            ):
                if rights is not None:
                    rights.require(original)
                self._fill(copy, original, status.st_size)
                os.fchmod(copy, status.st_mode & 0o777)
                self.give(copy)

    def _fill(self, copy: Descriptor, original: Descriptor, size: int) -> None:
        if self._may_clone:
            with suppress(OSError):
                fcntl.ioctl(copy, _CLONE, original)
                return
            self._may_clone = False
        # Most files come whole with the first call, and need no second to find their end.
        while (sent := os.sendfile(copy, original, None, _CHUNK)) and not sent == size < _CHUNK:
            self.go_on()
