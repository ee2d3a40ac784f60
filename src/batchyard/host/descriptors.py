"""Handles on directory entries. Tasks can swap any path for a link at any moment, but not an open descriptor."""

import os
import stat
from typing import Self


class Descriptor(int):
    """A file descriptor that `with` closes."""

    __slots__ = ()

    @property
    def path(self) -> str:
        """Leads to this very file, whatever has become of its name."""
        return f"/proc/self/fd/{self:d}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self)


def open_entry(parent: int, name: str) -> Descriptor:
    """Hold an entry of any kind without following it, reading it or waiting for it."""
    return Descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent))


def open_directory(parent: int, name: str) -> Descriptor:
    """Raises NotADirectoryError for a link too."""
    return Descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent))


def make_accessible(directory: int) -> None:
    """Give a directory's owner all rights to it again."""
    mode = os.fstat(directory).st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(Descriptor(directory).path, stat.S_IMODE(mode) | stat.S_IRWXU)


def read_exactly(descriptor: int, size: int, offset: int) -> bytes:
    data = os.pread(descriptor, size, offset)
    if len(data) < size:
        raise OSError("it shrank while it was being read")
    return data
