"""Copies an unpacked package into a task's working directory, without the cost of a process.

Hard links would be cheaper, but then a task that wrote to a file would change it for all.
"""

import asyncio
import fcntl
import os
import stat
import threading
from contextlib import suppress

from batchyard.agent.descriptors import Descriptor, open_directory
from batchyard.agent.failures import RefusalError, directory_failure
from batchyard.agent.nodes import Nodes
from batchyard.agent.users import User
from batchyard.model import layout

# Linux's FICLONE: on Btrfs and XFS, the copy shares its blocks until either side writes.
_CLONE = 0x40049409
_CHUNK = 16 * 1024 * 1024


async def furnish(nodes: Nodes, package: tuple[str, ...], task: tuple[str, ...], user: User | None) -> None:
    """Raises RefusalError."""
    copier, working = _Copier(user), (*task, layout.WORKING)

    def copy() -> None:
        with nodes.open(package) as source, nodes.open(working) as target:
            copier.copy_folder(source, target)

    try:
        await asyncio.to_thread(copy)
    except OSError as error:
        raise RefusalError.of(directory_failure(error, "fill", working)) from error
    finally:
        copier.abandoned.set()


class _Copier:
    """It follows no link, as the agent may be root while the directory is the task user's."""

    def __init__(self, user: User | None) -> None:
        self.abandoned = threading.Event()
        self._user = user

    def copy_folder(self, source: Descriptor, target: Descriptor) -> None:
        for name in os.listdir(source.path):
            if self.abandoned.is_set():
                return
            mode = os.lstat(name, dir_fd=source).st_mode
            if stat.S_ISDIR(mode):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=target)
                with open_directory(source, name) as inner_source, open_directory(target, name) as inner_target:
                    self.copy_folder(inner_source, inner_target)
                    self._give(inner_target)
                continue
            # A try that was cut short may have left it.
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=target)
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
            elif stat.S_ISREG(mode):
                self._copy_file(name, source, target, mode & 0o777)

    def _copy_file(self, name: str, source: Descriptor, target: Descriptor, mode: int) -> None:
        with (
            Descriptor(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=source)) as original,
            Descriptor(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=target)) as copy,
        ):
            try:
                fcntl.ioctl(copy, _CLONE, original)
            except OSError:
                while not self.abandoned.is_set() and os.sendfile(copy, original, None, _CHUNK):
                    pass
            self._give(copy)

    def _give(self, entry: Descriptor) -> None:
        if self._user is not None:
            os.chown(entry.path, self._user.uid, self._user.gid)
