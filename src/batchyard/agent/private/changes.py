"""Tells whether a file was changed by a task that left its size and modification time as they were.

No program can set a file's change time (ctime). One from before the task began proves that nothing has happened to
the file. A later one may come from a mere chmod or link, so the contents decide.
"""

import hashlib
import mmap
import os
import stat
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple, Self

from batchyard.host.descriptors import Descriptor, open_entry

_CHUNK = 256 * 1024
# Together well above the kernel's longest tick, which is 10 ms.
_PAUSES, _PAUSE_SECONDS = 30, 0.001
# By device.
_dates_all_writes: dict[int, bool] = {}


class Moment(NamedTuple):
    """Every change before it has an earlier change time, and none after it. The default proves nothing."""

    # In nanoseconds, on the file system's clock.
    time: int = 0
    # The machine's clock less the monotonic one, which falls only if the former is set back.
    offset: int = 0

    @classmethod
    def now(cls, folder: Descriptor) -> Self:
        device = os.fstat(folder).st_dev
        if device not in _dates_all_writes:
            _dates_all_writes[device] = _dates_mapped_write(folder)
        offset = time.time_ns() - time.monotonic_ns()
        return cls(_next_tick(folder) if _dates_all_writes[device] else 0, offset)

    def proven_before(self) -> int:
        """A file with an earlier change time is as it was at this moment."""
        # The clocks are read in the other order here, so that a pause between them cannot pass for a step.
        monotonic = time.monotonic_ns()
        return self.time if time.time_ns() - monotonic >= self.offset else 0


def digest(folder: Descriptor, name: str, go_on: Callable[[], None] = lambda: None) -> str:
    """Of a file's contents, and empty for anything else. `go_on` may raise to end the reading."""
    with open_entry(folder, name) as entry:
        mode = os.fstat(entry).st_mode
        if not stat.S_ISREG(mode):
            return ""
        summary = hashlib.sha256()
        with _open_to_read(entry, stat.S_IMODE(mode)) as file:
            while chunk := os.read(file, _CHUNK):
                go_on()
                summary.update(chunk)
    return summary.hexdigest()[:32]


def _open_to_read(entry: Descriptor, rights: int) -> Descriptor:
    """Even if its task has taken that right away."""
    try:
        return Descriptor(os.open(entry.path, os.O_RDONLY))
    except PermissionError:
        os.chmod(entry.path, rights | stat.S_IRUSR)
        try:
            return Descriptor(os.open(entry.path, os.O_RDONLY))
        finally:
            os.chmod(entry.path, rights)


def _file_time(entry: Descriptor) -> int:
    os.utime(entry.path)
    return os.fstat(entry).st_ctime_ns


def _next_tick(entry: Descriptor) -> int:
    """Before Linux 6.13, changes within a few milliseconds share a time. 0 if the clock is coarser still."""
    before = _file_time(entry)
    for _ in range(_PAUSES):
        if (now := _file_time(entry)) > before:
            return now
        time.sleep(_PAUSE_SECONDS)
    return 0


def _dates_mapped_write(folder: Descriptor) -> bool:
    """Some file systems, such as tmpfs, do not notice a write to a mapped page that has been read."""
    with tempfile.TemporaryFile(dir=folder.path, buffering=0) as file:
        file.write(b"\0")
        try:
            with mmap.mmap(file.fileno(), 1) as mapped:
                value, tick = mapped[0], _next_tick(folder)
                mapped[0] = value + 1
        except OSError:
            return False
        return 0 < tick <= os.fstat(file.fileno()).st_ctime_ns
