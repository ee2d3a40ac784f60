"""Notices whether anything ever connects to the port at which a gang's members are to meet.

It only reads the kernel's table of sockets. A connection stays there for a minute after it is closed, so looks may be
far apart, and they end with the first sighting.
"""

import asyncio
import re
from contextlib import suppress

from batchyard.host import linux

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
# The local port, the remote port, and any state but LISTEN.
_CONNECTION = re.compile(rb": \w+:(\w{4}) \w+:(\w{4}) (?!0A)")
_FIRST_PAUSE, _LONGEST_PAUSE, _SLOWING = 0.25, 20.0, 1.1


class MeetingPorts:
    def __init__(self) -> None:
        self._unused: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, port: int) -> None:
        self._unused.add(port)
        self._plan(_FIRST_PAUSE)

    def forget(self, ports: set[int]) -> bool:
        """Returns whether one of them was watched, and never used."""
        if self._unused & ports:
            self._look()
        unused = self._unused & ports
        self._unused -= ports
        return bool(unused)

    def _plan(self, pause: float) -> None:
        def look() -> None:
            self._look()
            self._plan(min(pause * _SLOWING, _LONGEST_PAUSE))

        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(pause, look) if self._unused else None

    def _look(self) -> None:
        try:
            table = linux.read(_TABLES[0])
            # A kernel may lack IPv6.
            with suppress(FileNotFoundError):
                table += linux.read(_TABLES[1])
        except OSError:
            # What cannot be known is not claimed.
            self._unused.clear()
        else:
            self._unused -= {int(port, 16) for ends in _CONNECTION.findall(table) for port in ends}
