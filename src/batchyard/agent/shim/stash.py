"""Keeps output for which the disk has no room in /dev/shm, where it outlives the shim and the agent.

Each file there is named for the inode that it belongs to, and holds a position in that and the bytes that follow.
A stash that cannot be written is no fault: the agent has the same bytes in memory.
"""

import os
import struct
from contextlib import suppress

_POSITION = struct.Struct("<Q")


def stash_of(machine: str) -> str:
    """The directory for an agent's directory. It exists only while it holds something."""
    status = os.stat(machine)
    return f"/dev/shm/batchyard-output-{os.geteuid()}-{status.st_dev}-{status.st_ino}"


def put(stash: str, file: int, data: bytes) -> None:
    """`data` belongs at the end of the file."""
    with suppress(OSError):
        status = os.fstat(file)
        with suppress(FileExistsError):
            os.mkdir(stash, 0o700)
        with open(stash, "wb", opener=lambda _, flags: _open(stash, str(status.st_ino), flags)) as entry:
            entry.write(_POSITION.pack(status.st_size) + data)


def inodes(stash: str) -> set[int]:
    with suppress(OSError):
        return {int(name) for name in os.listdir(stash) if name.isascii() and name.isdigit()}
    return set()


def get(stash: str, status: os.stat_result) -> bytes:
    """What the file still lacks."""
    with suppress(OSError, struct.error):
        with open(stash, "rb", opener=lambda _, flags: _open(stash, str(status.st_ino), flags)) as entry:
            (position,), data = _POSITION.unpack(entry.read(_POSITION.size)), entry.read()
        return data[max(status.st_size - position, 0) :]
    return b""


def remove(stash: str, inode: int) -> None:
    with suppress(OSError):
        directory = _open_own(stash)
        try:
            os.unlink(str(inode), dir_fd=directory)
        finally:
            os.close(directory)
        os.rmdir(stash)


def _open(stash: str, name: str, flags: int) -> int:
    directory = _open_own(stash)
    try:
        return os.open(name, flags, 0o600, dir_fd=directory)
    finally:
        os.close(directory)


def _open_own(stash: str) -> int:
    """Any user may have made something by that name."""
    directory = os.open(stash, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    if (status := os.fstat(directory)).st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(directory)
        raise PermissionError(stash)
    return directory
