"""At most one wake-up time for each subject."""

from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from batchyard.model.times import UNLIMITED, Instant

SubjectT = TypeVar("SubjectT", bound=Hashable)


class Timers(Generic[SubjectT]):
    def __init__(self) -> None:
        # The serial number breaks ties, so subjects are never compared.
        self._serials = count()
        self._queue: SortedList[tuple[Instant, int, SubjectT]] = SortedList()
        self._entries: dict[SubjectT, tuple[Instant, int, SubjectT]] = {}

    @property
    def earliest(self) -> Instant:
        return self._queue[0][0] if self._queue else UNLIMITED

    def due(self, subject: SubjectT) -> Instant:
        return self._entries[subject][0] if subject in self._entries else UNLIMITED

    def set(self, subject: SubjectT, when: Instant) -> None:
        self.cancel(subject)
        if when < UNLIMITED:
            self._entries[subject] = entry = (when, next(self._serials), subject)
            self._queue.add(entry)

    def cancel(self, subject: SubjectT) -> None:
        if entry := self._entries.pop(subject, None):
            self._queue.remove(entry)

    def take_due(self, now: Instant) -> Iterator[SubjectT]:
        while self.earliest <= now:
            subject = self._queue[0][2]
            self.cancel(subject)
            yield subject
