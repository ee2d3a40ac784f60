"""A set of whole numbers that costs memory only for its gaps."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field


@dataclass(slots=True)
class IntervalSet:
    # In turn, the first number of an interval and the one after its last.
    _bounds: list[int] = field(default_factory=list)

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
        self._bounds[low:high] = [bound for bound, place in ((start, low), (stop, high)) if place % 2 == 0]

    def first_outside(self, start: int) -> int:
        place = bisect_right(self._bounds, start)
        return self._bounds[place] if place % 2 else start

    def has_any_from(self, start: int) -> bool:
        return bool(self._bounds) and start < self._bounds[-1]
