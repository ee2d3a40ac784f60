"""Orderings that only a pool with waiting gangs reads. A change just marks its subject; the reader catches up."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from sortedcontainers import SortedList

Subject = TypeVar("Subject", bound=Hashable)
Line = TypeVar("Line", bound=Hashable)


class LazyIndex(Generic[Subject, Line]):
    """Sorted lines of entries. `describe` gives the entries that a subject has now, each with its line."""

    def __init__(self, subjects: Iterable[Subject], describe: Callable[[Subject], list[tuple[Line, Any]]]) -> None:
        self._describe = describe
        self._stale = dict.fromkeys(subjects)
        self._entries: dict[Subject, list[tuple[Line, Any]]] = {}
        self._lines: dict[Line, SortedList[Any]] = {}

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
        for line, entry in entries:
            if line not in self._lines:
                self._lines[line] = SortedList()
            self._lines[line].add(entry)
        for line, entry in before:
            self._lines[line].remove(entry)
            if not self._lines[line]:
                del self._lines[line]
