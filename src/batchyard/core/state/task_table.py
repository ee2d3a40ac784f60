"""A job's unfinished tasks, of which a sweep may have a million that differ only in key and id."""

from collections.abc import Iterable, Iterator, MutableMapping

import msgspec
from msgspec.structs import replace

from batchyard.model.records import TaskRecord, TaskState

# Fewer would not pay for the run, and more would slow the reading of one id.
_SHORTEST_RUN = 2
_LONGEST_RUN = 100


class _Run(msgspec.Struct, frozen=True, gc=False):
    """Tasks with consecutive keys that are otherwise equal, but for their ids."""

    first: TaskRecord
    # A JSON list, as a string of its own would cost each task 60 bytes more.
    ids: bytes

    def task(self, key: int) -> TaskRecord:
        return replace(self.first, key=key, id=msgspec.json.decode(self.ids)[key - self.first.key])


class TaskTable(MutableMapping[int, TaskRecord]):
    """By key, in the order of adding. A packed task gets its record when it is first looked up, and keeps that one."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: dict[int, TaskRecord | _Run] = {}

    def __getitem__(self, key: int) -> TaskRecord:
        entry = self._entries[key]
        if isinstance(entry, _Run):
            entry = self._entries[key] = entry.task(key)
        return entry

    def __setitem__(self, key: int, task: TaskRecord) -> None:
        self._entries[key] = task

    def __delitem__(self, key: int) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries.clear()

    def peek(self, key: int) -> TaskRecord:
        """For reading only. It leaves a packed task packed."""
        entry = self._entries[key]
        return entry.task(key) if isinstance(entry, _Run) else entry

    def pack(self, tasks: Iterable[TaskRecord]) -> None:
        """Give up the records of those that can share one. The caller must neither keep nor change them."""
        run: list[TaskRecord] = []
        for task in filter(_is_untouched, tasks):
            if run and not _continues(run, task):
                self._share(run)
                run = []
            run.append(task)
        self._share(run)

    def _share(self, tasks: list[TaskRecord]) -> None:
        if len(tasks) >= _SHORTEST_RUN:
            run = _Run(replace(tasks[0]), msgspec.json.encode([task.id for task in tasks]))
            for task in tasks:
                self._entries[task.key] = run


def _is_untouched(task: TaskRecord) -> bool:
    """Whether nothing else refers to its record, as a gate does, and it has no part that changes in place."""
    is_new = task.state is TaskState.ACTIVE and task.node_id is None and not task.tries
    return is_new and task.gang is None and not task.blocked


def _continues(run: list[TaskRecord], task: TaskRecord) -> bool:
    first = run[0]
    is_next = task.key == first.key + len(run) and len(run) < _LONGEST_RUN
    return is_next and replace(task, key=first.key, id=first.id) == first
