"""The core reads a task's spec several times between sending the task and recording its end."""

from collections import OrderedDict

from batchyard.model.specs.tasks import TaskSpec

# Enough for the prefetched tasks of a few busy nodes.
_MOST_SPECS = 4096
_MOST_BYTES = 4 * 1024 * 1024


class SpecCache:
    """The oldest goes first, as tasks end in about the order in which they were sent."""

    def __init__(self) -> None:
        self._entries: OrderedDict[int, tuple[TaskSpec, int]] = OrderedDict()
        self._bytes = 0

    def get(self, task: int) -> TaskSpec | None:
        entry = self._entries.get(task)
        return entry[0] if entry else None

    def put(self, task: int, spec: TaskSpec, stored_bytes: int) -> None:
        self._entries[task] = spec, stored_bytes
        self._bytes += stored_bytes
        while len(self._entries) > _MOST_SPECS or self._bytes > _MOST_BYTES:
            self.forget(next(iter(self._entries)))

    def forget(self, task: int) -> None:
        if entry := self._entries.pop(task, None):
            self._bytes -= entry[1]
