"""The time that the core is told."""

import time
from collections.abc import Callable

from batchyard.model.times import SECOND, Instant
from batchyard.service.server_log import log

_NANOSECONDS_PER_TICK = 1_000_000_000 // SECOND
_SPEED_WHEN_AHEAD = 0.9
_NOTABLE_JUMP_SECONDS = 10


def wall_time() -> Instant:
    return time.time_ns() // _NANOSECONDS_PER_TICK


class Clock:
    """The wall clock, except that it never goes back.

    Standing still after the wall clock was set back would stall every timer. This one runs on, a little slow,
    until the wall clock has caught up.
    """

    def __init__(self, not_before: Instant, wall: Callable[[], Instant] = wall_time) -> None:
        self._wall = wall
        self._reading = not_before
        self._read_at = time.monotonic()
        self._last_wall = wall()

    def now(self) -> Instant:
        moment, wall = time.monotonic(), self._wall()
        if abs(jump := (wall - self._last_wall) / SECOND - (moment - self._read_at)) >= _NOTABLE_JUMP_SECONDS:
            log.info("The machine's clock jumped %s by %.0f seconds.", "forward" if jump > 0 else "back", abs(jump))
        carried_on = self._reading + int((moment - self._read_at) * SECOND * _SPEED_WHEN_AHEAD)
        self._reading = max(wall, carried_on)
        self._read_at, self._last_wall = moment, wall
        return self._reading

    def seconds_until(self, instant: Instant) -> float:
        return (instant - self.now()) / SECOND
