"""A task that is repeated for every combination of some values. Its tasks are made as they are asked for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from batchyard.cli.jobfile.axes import Axis, Numbered, Range, names_of, read_axes
from batchyard.cli.jobfile.grammar import TASK
from batchyard.cli.jobfile.rows import Table
from batchyard.cli.jobfile.shapes import under
from batchyard.cli.jobfile.templates import Template, Values
from batchyard.model.errors import PropertyError, shorten
from batchyard.model.specs import wire
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.tasks import TaskIdRange, TaskSpec
from batchyard.model.sweep_values import label, variable

_MOST_CHECKED_IN_FULL = 1000
_LONGEST_DISPLAY_NAME = 1024


class Sweep:
    def __init__(self, content: dict[str, Any], folder: Path, files: Path | None) -> None:
        task = {key: value for key, value in content.items() if key != "sweep"}
        with under("sweep"):
            self._axes = read_axes(content["sweep"], folder, files)
        self.id: str = task["id"]
        self.names = [name for key, axis in self._axes.items() for name in names_of(key, axis)]
        self._variables = {name: variable(name) for name in self.names}
        has_table = any(isinstance(axis, Table) for axis in self._axes.values())
        self._template = Template(task, TASK, self.names, is_strict=has_table)
        self._varying = {key for key, value in task.items() if self._template.varies(value)}
        if "id" in self._varying:
            raise PropertyError("id", "a sweep's tasks are named ID-1, ID-2 and so on; leave the {name} out of the id")
        self._numbers = _numbers(list(self._axes.values()))
        self._digits = len(str(max(self._numbers)))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, position: int) -> TaskSpec:
        values = self._values(position)
        content = self._template.fill(values) | {"id": self._id_of(self._numbers[position])}
        task = wire.decode(TaskSpec, content)
        own = {setting.name for setting in task.environment_settings}
        added = (EnvironmentSetting(name=self._variables[name], value=value) for name, value in values.items())
        settings = (*task.environment_settings, *(setting for setting in added if setting.name not in own))
        name = task.display_name or ""
        if "displayName" not in self._varying:
            name = f"{name} {label(values)}".lstrip()[:_LONGEST_DISPLAY_NAME]
        return replace(task, environment_settings=settings, display_name=name)

    @property
    def whole(self) -> TaskIdRange:
        """Only `--array` leaves gaps between the numbers, and nothing can depend on its tasks."""
        return TaskIdRange(prefix=f"{self.id}-", start=self._numbers[0], end=self._numbers[-1], digits=self._digits)

    def member(self, number: str) -> str | None:
        """The id of the task with this number, however it is padded."""
        return self._id_of(int(number)) if number.isdecimal() and int(number) in self._numbers else None

    def telling_positions(self) -> Iterator[int]:
        """Tasks that stand for all: each listed value, each range's ends, and the extremes together."""
        if len(self) <= _MOST_CHECKED_IN_FULL or "dependsOn" in self._varying:
            yield from range(len(self))
            return
        stride, longest = 1, 0
        for axis in reversed(self._axes.values()):
            picks = (0, len(axis) - 1) if isinstance(axis, Range) else range(len(axis))
            yield from (pick * stride for pick in picks)
            longest += max((len(str(axis[pick])), pick) for pick in picks)[1] * stride
            stride *= len(axis)
        yield from (longest, len(self) - 1)

    @contextmanager
    def naming_values(self, position: int) -> Iterator[None]:
        try:
            yield
        except PropertyError as error:
            if error.path and error.path[0] not in self._varying:
                raise
            rows = (f"{axis.locate(pick)}: " for _, axis, pick in self._picks(position) if isinstance(axis, Table))
            problem = f"{error.problem} (with {''.join(rows)}{shorten(label(self._values(position)))})"
            raise PropertyError(error.path, problem) from None

    def _id_of(self, number: int) -> str:
        return f"{self.id}-{number:0{self._digits}d}"

    def _picks(self, position: int) -> list[tuple[str, Axis, int]]:
        """The position in each axis. The last changes fastest."""
        picks = []
        for key, axis in reversed(self._axes.items()):
            position, pick = divmod(position, len(axis))
            picks.append((key, axis, pick))
        return picks[::-1]

    def _values(self, position: int) -> Values:
        values: dict[str, str] = {}
        for key, axis, pick in self._picks(position):
            values |= axis[pick] if isinstance(axis, Table) else {key: axis[pick]}
        return values


def _numbers(axes: list[Axis]) -> Sequence[int]:
    if len(axes) == 1 and isinstance(axes[0], Numbered):
        return [int(value) for value in axes[0]]
    if len(axes) == 1 and isinstance(axes[0], Range) and axes[0].is_plain:
        return axes[0].units
    return range(1, math.prod(map(len, axes)) + 1)
