"""Finds out what is still within reach of other processes, such as a compile daemon or what `docker run -d` began.

A task's own processes have all ended with it. These have not, and may use its files later.
"""

import errno
import fcntl
import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchyard.host import linux
from batchyard.host.descriptors import Descriptor

# A zombie's mounts give EINVAL.
_ENDED = (errno.ENOENT, errno.ESRCH, errno.EINVAL)


def lease(file: int) -> None:
    """Raises OSError if anyone else has it open or mapped, or the file system cannot tell. A close ends the lease."""
    # The kernel signals when someone wants to open it. This signal is ignored, where the usual one would kill us.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)


def is_wanted(leased: int) -> bool:
    """Whether anyone has begun to open it since."""
    return fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def cpu_times() -> tuple[tuple[int, int], ...]:
    """Each process, and its nanoseconds so far."""
    found = []
    for pid in linux.all_pids():
        with suppress(OSError):
            # The clock that clock_getcpuclockid(3) gives, which anyone may read.
            found.append((pid, time.clock_gettime_ns(~pid << 3 | 2)))
    return tuple(found)


def active_since(earlier: Iterable[tuple[int, int]], agent: int) -> list[int]:
    """The other processes that have run since those `cpu_times`. No other can have taken hold of anything."""
    pids = {pid for pid, _ in set(cpu_times()).difference(earlier)} - {os.getpid(), agent}
    # Neither a kernel thread nor a process that has ended has any memory.
    return [pid for pid in pids if not _read(f"/proc/{pid}/statm").startswith(b"0 ")]


def are_visible(pids: Iterable[int]) -> bool:
    """Of another user's process, only root sees more than the mounts."""
    try:
        for pid in pids:
            _target(f"/proc/{pid}/cwd")
    except PermissionError:
        return False
    return True


def hold_folder_in(folder: Path, pids: Iterable[int]) -> bool:
    """Whether any works below the folder or has something there open. Raises PermissionError unless `are_visible`."""
    name = _mark(folder)
    for pid in pids:
        if name in _target(f"/proc/{pid}/cwd"):
            return True
        with (
            suppress(FileNotFoundError, ProcessLookupError),
            Descriptor(os.open(f"/proc/{pid}/fd", os.O_RDONLY)) as table,
        ):
            if any(name in _target(each, table) for each in os.listdir(table)):
                return True
    return False


def hold_unopened(folder: Path, pids: list[int]) -> bool:
    """Whether any holds something below the folder in a way that no lease shows."""
    own = linux.read("/proc/self/mountinfo")
    tables = [f"/proc/{pid}/mountinfo" for pid in _in_other_namespaces(pids)]
    device = folder.stat().st_dev
    if re.search(rb"^\d+ \d+ %d:%d .* - overlay " % (os.major(device), os.minor(device)), own, re.MULTILINE):
        # A mapping there holds the file of the layer below.
        tables += [f"/proc/{pid}/maps" for pid in pids]
    name = _mark(folder)
    return name in own or any(name in _read(table) for table in tables)


def _mark(folder: Path) -> bytes:
    """A mount's path begins at its file system, so only the folder's name, which is unique, can be compared."""
    return os.fsencode(f"/{folder.name}/")


def _in_other_namespaces(pids: list[int]) -> Iterable[int]:
    own = _target("/proc/self/ns/mnt")
    for pid in pids:
        with suppress(PermissionError):
            if _target(f"/proc/{pid}/ns/mnt") == own:
                continue
        yield pid


def _target(link: str, parent: int | None = None) -> bytes:
    try:
        return os.readlink(link.encode(), dir_fd=parent)
    except (FileNotFoundError, ProcessLookupError):
        return b""


def _read(table: str) -> bytes:
    try:
        return linux.read(table)
    except OSError as error:
        if error.errno in _ENDED or isinstance(error, PermissionError):
            return b""
        raise
