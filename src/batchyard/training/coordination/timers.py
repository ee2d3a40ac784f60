"""Things to do at a later time. The time is whatever the last caller of `advance` said, in seconds."""

from collections.abc import Callable, Hashable
from itertools import count

from sortedcontainers import SortedDict


class TimerQueue:
    def __init__(self) -> None:
        self.now = 0.0
        self._serials = count()
        self._queue: SortedDict[tuple[float, int], tuple[Hashable, Callable[[], object]]] = SortedDict()
        self._places: dict[Hashable, tuple[float, int]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    @property
    def next_due(self) -> float | None:
        return self._queue.peekitem(0)[0][0] if self._queue else None

    def set(self, key: Hashable, due: float, action: Callable[[], object]) -> None:
        self.cancel(key)
        place = self._places[key] = (due, next(self._serials))
        self._queue[place] = (key, action)

    def bring_forward(self, key: Hashable, due: float, action: Callable[[], object]) -> None:
        if key not in self or due < self._places[key][0]:
            self.set(key, due, action)

    def cancel(self, key: Hashable) -> None:
        if key in self._places:
            del self._queue[self._places.pop(key)]

    def clear(self) -> None:
        self._queue.clear()
        self._places.clear()

    def advance(self, now: float) -> None:
        self.now = now
        while (due := self.next_due) is not None and due <= now:
            _, (key, action) = self._queue.popitem(0)
            del self._places[key]
            action()
