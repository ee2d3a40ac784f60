"""Copies files into a task's working directory, without the cost of a process.

Hard links would be cheaper, but then a task that wrote to a file would change it for all.
"""

import asyncio
import fcntl
import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from batchyard.agent.files.users import User
from batchyard.host.descriptors import Descriptor, open_directory

# Linux's FICLONE: on Btrfs and XFS, the copy shares its blocks until either side writes.
_CLONE = 0x40049409
_CHUNK = 16 * 1024 * 1024

T = TypeVar("T")


class _AbandonedError(Exception):
    pass


async def in_thread(work: Callable[[], T], on_cancel: Callable[[], object] = lambda: None) -> T:
    """A cancellation is passed on only when the work has ended, so none goes on behind the next launch's back."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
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

    async def run(self, work: Callable[[], T]) -> T:
        """A cancellation ends the work at its next step of copying."""
        return await in_thread(work, self._abandoned.set)

    def copy_folder(self, source: Descriptor, target: Descriptor) -> None:
        for name in os.listdir(source.path):
            mode = os.lstat(name, dir_fd=source).st_mode
            if stat.S_ISDIR(mode):
                with open_directory(source, name) as inner, self.make_folder(target, name, mode) as copy:
                    self.copy_folder(inner, copy)
                continue
            # A try that was cut short may have left it.
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=target)
            self.copy_leaf(source, name, target, name)

    def make_folder(self, parent: Descriptor, name: str, mode: int | None = None) -> Descriptor:
        """One that exists is opened as it is."""
        try:
            os.mkdir(name, dir_fd=parent)
        except FileExistsError:
            return open_directory(parent, name)
        with open_directory(parent, name) as folder:
            if mode is not None:
                os.chmod(folder.path, mode & 0o777 | stat.S_IRWXU)
            self.give(folder)
            return Descriptor(os.dup(folder))

    def copy_leaf(self, source: Descriptor, name: str, target: Descriptor, new_name: str) -> None:
        """A file or a link, under a name that is free."""
        self._go_on()
        mode = os.lstat(name, dir_fd=source).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
        elif stat.S_ISREG(mode):
            with (
                Descriptor(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=source)) as original,
                Descriptor(os.open(new_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)) as copy,
            ):
                self._fill(copy, original)
                os.fchmod(copy, mode & 0o777)
                self.give(copy)

    def give(self, entry: Descriptor) -> None:
        if self._user is not None:
            os.chown(entry.path, self._user.uid, self._user.gid)

    def _fill(self, copy: Descriptor, original: Descriptor) -> None:
        try:
            fcntl.ioctl(copy, _CLONE, original)
        except OSError:
            while os.sendfile(copy, original, None, _CHUNK):
                self._go_on()

    def _go_on(self) -> None:
        if self._abandoned.is_set():
            raise _AbandonedError
