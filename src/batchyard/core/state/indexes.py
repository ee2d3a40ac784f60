"""Two ordered structures that keep large pools and jobs cheap: a lazy index, and a set of intervals."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sortedcontainers import SortedList

Subject = TypeVar("Subject", bound=Hashable)
Line = TypeVar("Line", bound=Hashable)


class LazyIndex(Generic[Subject, Line]):
    """Sorted lines of entries. `describe` gives the entries that a subject has now, each with its line.

    Only a pool with waiting gangs reads one. So a change just marks its subject, and the reader catches up.
    """

    def __init__(self, subjects: Iterable[Subject], describe: Callable[[Subject], list[tuple[Line, Any]]]) -> None:
        self._describe = describe
        self._stale = dict.fromkeys(subjects)
        self._entries: dict[Subject, list[tuple[Line, Any]]] = {}
        self._lines: dict[Line, SortedList[Any]] = {}
        # For what readers work out from the lines. Any change to those empties it.
        self.memo: dict[Hashable, Any] = {}

    def touch(self, subject: Subject) -> None:
        self._stale[subject] = None

    def discard(self, subject: Subject) -> None:
        self._stale.pop(subject, None)
        self._replace(subject, [])

    def lines(self) -> "dict[Line, SortedList[Any]]":
        for subject in self._stale:
            self._replace(subject, self._describe(subject))
        self._stale.clear()
        return self._lines

    def _replace(self, subject: Subject, entries: list[tuple[Line, Any]]) -> None:
        before = self._entries.pop(subject, [])
        if entries:
            self._entries[subject] = entries
        if entries == before:
            return
        self.memo.clear()
        for line, entry in entries:
            if line not in self._lines:
                self._lines[line] = SortedList()
            self._lines[line].add(entry)
        for line, entry in before:
            self._lines[line].remove(entry)
            if not self._lines[line]:
                del self._lines[line]


@dataclass(slots=True)
class IntervalSet:
    """A set of whole numbers that costs memory only for its gaps."""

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
