"""A machine's right to run tasks, which ends unless something that can vouch for the machine keeps renewing it.

The lease is the modification time of a file, read as a time since boot. So it changes atomically, needs no room on
the disk, and holds for whichever agent runs, whatever became of the one that renewed it.
"""

import asyncio
import ctypes
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batchyard.host import linux
from batchyard.host.descriptors import Descriptor

# An agent's processes are gone this long after its lease has run out. Nearly all of that is for container runtimes.
MARGIN_SECONDS = 5.0
# An agent that has not noticed by then is stopped or hangs. Its shims need the rest of the margin, for their grace.
_KILL_SECONDS = 2.0
_LOOK_SECONDS = 0.1
_SIGEV_SIGNAL, _TIMER_ABSTIME = 0, 1


def lease_clock() -> float:
    """Unlike the event loop's clock, this one goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True)
class Lease:
    stem: Path

    @property
    def _path(self) -> Path:
        """A time since an earlier boot means nothing."""
        return self.stem.with_name(f"{self.stem.name}-{linux.kernel_boot()}")

    def extend_to(self, deadline: float) -> None:
        """A lease that has ended stays so for its agent, even if that has yet to notice. The next is a new file."""
        if not self.holds():
            for ended in self.stem.parent.glob(f"{self.stem.name}-*"):
                ended.unlink(missing_ok=True)
            # A new file's own time would be a lease of decades.
            draft = self.stem.with_suffix(".new")
            draft.touch(0o600)
            os.utime(draft, (0, 0))
            draft.replace(self._path)
        os.utime(self._path, (deadline, deadline))

    def revoke(self) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._path, (0, 0))

    def seconds_left(self) -> float:
        try:
            return max(self._path.stat().st_mtime - lease_clock(), 0)
        except OSError:
            return 0

    def holds(self) -> bool:
        return self.seconds_left() > 0

    async def granted(self) -> None:
        while not self.holds():
            await asyncio.sleep(_LOOK_SECONDS)

    async def enforce(self, fence: Callable[[], None]) -> None:
        """Call `fence` when the lease ends. If this process cannot do so in time, the kernel kills it."""
        timer = _KillTimer()
        try:
            with suppress(OSError), Descriptor(os.open(self._path, os.O_RDONLY)) as file:
                while lease_clock() < (deadline := os.fstat(file).st_mtime):
                    timer.set(deadline + _KILL_SECONDS)
                    await asyncio.sleep(_LOOK_SECONDS)
            fence()
        finally:
            timer.cancel()


class _KillTimer:
    """Python's own timers send only signals that a stopped process does not get."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._id = ctypes.c_void_p()
        # struct sigevent: a value, the signal, the way to notify, and padding.
        event = (ctypes.c_int * 16)()
        start = ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)
        event[start : start + 2] = [signal.SIGKILL, _SIGEV_SIGNAL]
        if self._library.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._id)):
            raise OSError(ctypes.get_errno(), "Cannot make a timer")

    def set(self, deadline: float) -> None:
        # struct itimerspec: no interval, then the time.
        times = (ctypes.c_long * 4)(0, 0, int(deadline), int(deadline % 1 * 1e9))
        self._library.timer_settime(self._id, _TIMER_ABSTIME, times, None)

    def cancel(self) -> None:
        self._library.timer_delete(self._id)
