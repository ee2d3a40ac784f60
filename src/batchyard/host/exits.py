"""Waits on an event loop for the exit of any process, child or not."""

import asyncio
import os
import select
from collections.abc import Callable
from weakref import WeakKeyDictionary

_PIDFD_OPEN = 434
_MOST_AT_ONCE = 64


class ExitWatch:
    """Calls back once, when a process exits. Raises ProcessLookupError if it has been reaped already."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pid: int, callback: Callable[[], object]) -> None:
        self._watches = _watches_by_loop.get(loop) or _watches_by_loop.setdefault(loop, _Watches(loop))
        self._callback = callback
        self._descriptor: int | None = _open_pidfd(pid)
        self._watches.add(self._descriptor, self._exited)

    def cancel(self) -> None:
        if self._descriptor is not None:
            self._watches.remove(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _exited(self) -> None:
        # An earlier callback of the same turn may have cancelled this one.
        if self._descriptor is not None:
            self.cancel()
            self._callback()


class _Watches:
    """One reader for all of a loop's watches. A reader for each costs a short task several system calls more."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._poll = select.epoll()
        self._callbacks: dict[int, Callable[[], None]] = {}
        loop.add_reader(self._poll.fileno(), self._call_back)

    def add(self, descriptor: int, callback: Callable[[], None]) -> None:
        self._poll.register(descriptor, select.EPOLLIN)
        self._callbacks[descriptor] = callback

    def remove(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._callbacks[descriptor]

    def _call_back(self) -> None:
        # All are looked up first, since a callback may give a descriptor's number to another process.
        for callback in [self._callbacks[descriptor] for descriptor, _ in self._poll.poll(0, _MOST_AT_ONCE)]:
            callback()


_watches_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watches] = WeakKeyDictionary()


def _open_pidfd(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    # Portable builds of Python are compiled against headers that predate the call.
    import ctypes

    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
