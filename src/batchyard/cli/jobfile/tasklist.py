"""The tasks of a file as one sequence, with its sweeps unrolled and its ids resolved."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import overload

from msgspec.structs import replace

from batchyard.cli.jobfile.checks import check_task
from batchyard.cli.jobfile.shapes import under
from batchyard.cli.jobfile.spelling import nearest
from batchyard.cli.jobfile.sweeps import Sweep
from batchyard.model.errors import PropertyError
from batchyard.model.specs import wire
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.tasks import Dependencies, TaskSpec

_LIKENESS_OF_A_TYPO = 0.6


class TaskList(Sequence[TaskSpec]):
    def __init__(self, content: object, job: JobSpec, folder: Path, files: Path | None) -> None:
        if not isinstance(content, list):
            raise PropertyError("tasks", "expected a list, with a hyphen before each task")
        self._job = job
        self._entries: list[TaskSpec | Sweep] = []
        for position, task in enumerate(content):
            with under("tasks", position):
                is_swept = isinstance(task, dict) and "sweep" in task
                self._entries.append(Sweep(task, folder, files) if is_swept else _decode(task))
        self._starts = [0, *accumulate(len(entry) if isinstance(entry, Sweep) else 1 for entry in self._entries)]
        self._positions: dict[str, int] = {}
        self._check_ids()

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> TaskSpec: ...
    @overload
    def __getitem__(self, index: slice) -> list[TaskSpec]: ...
    def __getitem__(self, index: int | slice) -> TaskSpec | list[TaskSpec]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        index = range(len(self))[index]
        position = bisect_right(self._starts, index) - 1
        entry = self._entries[position]
        return self._linked(entry[index - self._starts[position]] if isinstance(entry, Sweep) else entry)

    @property
    def has_sweep(self) -> bool:
        return any(isinstance(entry, Sweep) for entry in self._entries)

    @property
    def sweep_names(self) -> list[str]:
        return [name for entry in self._entries if isinstance(entry, Sweep) for name in entry.names]

    def checked(self) -> Iterator[tuple[int, TaskSpec]]:
        """Check the tasks, and yield an example of each size of task in each entry, with the entry's position."""
        for position, entry in enumerate(self._entries):
            sizes = set()
            for at in entry.telling_positions() if isinstance(entry, Sweep) else (0,):
                with under("tasks", position), entry.naming_values(at) if isinstance(entry, Sweep) else nullcontext():
                    task = self[self._starts[position] + at]
                    check_task(task, self._job)
                    if isinstance(entry, Sweep) and task.depends_on and entry.whole in task.depends_on.task_id_ranges:
                        raise PropertyError("dependsOn", "a sweep cannot wait for itself")
                if (size := _size(task)) not in sizes:
                    sizes.add(size)
                    yield position, task

    def _check_ids(self) -> None:
        for position, entry in enumerate(self._entries):
            first = self._positions.setdefault(entry.id.lower(), position)
            if first != position:
                problem = f"tasks[{first}] has the id {self._entries[first].id} too"
                raise PropertyError(("tasks", position, "id"), f"{problem} (case is ignored; a missing id is a number)")
        for position, entry in enumerate(self._entries):
            if self._is_in_a_sweep(entry.id):
                raise PropertyError(("tasks", position, "id"), f"a task of a sweep has the id {entry.id} too")
        job = self._job
        for task in (job.job_manager_task, job.job_preparation_task, job.job_release_task):
            if task and self._is_in_a_sweep(task.id):
                position = self._positions[task.id.rpartition("-")[0].lower()]
                raise PropertyError(("tasks", position, "id"), f"the job uses the id {task.id}, as this sweep would")
        if job.job_manager_task and (taken := self._positions.get(job.job_manager_task.id.lower())) is not None:
            raise PropertyError(("tasks", taken, "id"), f"the job manager has the id {job.job_manager_task.id} too")

    def _entry(self, name: str) -> TaskSpec | Sweep | None:
        position = self._positions.get(name.lower())
        return None if position is None else self._entries[position]

    def _member(self, name: str) -> str | None:
        stem, _, number = name.rpartition("-")
        sweep = self._entry(stem)
        return sweep.member(number) if isinstance(sweep, Sweep) else None

    def _is_in_a_sweep(self, name: str) -> bool:
        return (self._member(name) or "").lower() == name.lower()

    def _linked(self, task: TaskSpec) -> TaskSpec:
        """The task with each sweep that it waits for as a range, whose size does not grow with the sweep's."""
        if not task.depends_on:
            return task
        ids, ranges = [], list(task.depends_on.task_id_ranges)
        for position, name in enumerate(task.depends_on.task_ids):
            entry = self._entry(name)
            if isinstance(entry, Sweep):
                ranges.append(entry.whole)
            elif entry is None and (member := self._member(name)):
                ids.append(member)
            # A job manager may add the parents that the file lacks.
            elif entry is not None or self._job.job_manager_task:
                ids.append(name)
            else:
                meant = nearest(name, (entry.id for entry in self._entries), _LIKENESS_OF_A_TYPO)
                problem = f"no task has the id {name}" + (f"; the nearest is {meant}" if meant else "")
                raise PropertyError(("dependsOn", "taskIds", position), problem)
        return replace(task, depends_on=Dependencies(task_ids=tuple(ids), task_id_ranges=tuple(ranges)))


def _decode(task: object) -> TaskSpec:
    if not isinstance(task, dict):
        raise ValueError("a task is a mapping, such as {commandLine: echo hello}")
    return wire.decode(TaskSpec, task)


def _size(task: TaskSpec) -> object:
    roles = task.gang.roles if task.gang else ()
    sizes = tuple((role.num_tasks, role.required_slots, role.gpus) for role in roles)
    instances = task.multi_instance_settings and task.multi_instance_settings.number_of_instances
    return task.required_slots, task.gpus, sizes, instances
