"""Keeps a fault that lasts, such as a full disk, from becoming a busy loop."""

import math
import time

from batchyard.backoff import delays

_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
# Success does not end a run of faults, as each recovery begins with steps that succeed. Only a quiet spell does.
_QUIET_SPELL = 10.0


class Backoff:
    def __init__(self) -> None:
        self._pauses = delays(_SHORTEST_PAUSE, _LONGEST_PAUSE)
        self._ends = -math.inf

    def note_fault(self) -> None:
        """Begin a pause, twice as long as the last. A fault during a pause does not prolong it."""
        now = time.monotonic()
        if now > self._ends + _QUIET_SPELL:
            self._pauses = delays(_SHORTEST_PAUSE, _LONGEST_PAUSE)
        if now >= self._ends:
            self._ends = now + next(self._pauses)

    @property
    def seconds_left(self) -> float:
        return max(self._ends - time.monotonic(), 0.0)
