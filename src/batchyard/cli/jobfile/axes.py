"""The values that each name of a sweep takes: a range, a list, the files that match a pattern, or a table's rows."""

import glob
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from batchyard.cli.jobfile.rows import Table, read_table
from batchyard.cli.jobfile.shapes import ListOf, ObjectOf, Schema, Shape, Text, Verbatim, under
from batchyard.model.errors import shorten
from batchyard.model.sweep_values import variable

MOST_TASKS = 1_000_000
# The key of `sweep` that names a file. With a range or a list it is a name like any other.
ROWS = "rows"

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NUMBER = r"-?[0-9]{1,18}(?:\.[0-9]{1,18})?"
_RANGE = re.compile(rf"({_NUMBER}) *(?:-|\u2013|\.\.) *({_NUMBER})(?: *: *({_NUMBER}))?")
# A task's number has at most 10 digits.
_TASK_NUMBER = re.compile(r"[0-9]{1,9}")
_FORMS = "expected a range such as 1-100 or 0-100:5, a list such as [a, b], or {glob: PATTERN}"
_LIST = ListOf(Verbatim())
_MAPPING = ObjectOf("SweepValues", dict.fromkeys(("start", "end", "step", "glob"), Text()))


class Numbered(tuple[str, ...]):
    """Different whole numbers, after which their tasks are named."""


class Array(NamedTuple):
    # What to give as the values of a sweep's name.
    values: str | list[str] | Numbered
    most_parallel: int | None


class Axes(Shape):
    """The value of `sweep`. Its keys are the user's own."""

    def read(self, value: object) -> Any:
        if not isinstance(value, dict):
            return super().read(value)
        axes = {}
        for name, item in value.items():
            with under(name):
                shape = _LIST if isinstance(item, list) else _MAPPING if isinstance(item, dict) else Text()
                axes[name] = item if isinstance(item, Numbered) else shape.read(item)
        return axes

    def schema(self, definitions: Schema) -> Schema:
        forms = [
            {"type": "string", "pattern": f"^{_RANGE.pattern}$", "examples": ["1-100", "0-100:5"]},
            {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean", "null"]}},
            _MAPPING.schema(definitions),
        ]
        names = {"pattern": f"^{_NAME.pattern}$"}
        rows = {
            "description": "A CSV or JSON Lines file, with a task for each row and a {name} for each column.",
            "anyOf": [{"type": "string"}, *forms[1:]],
        }
        return {
            "type": "object",
            "minProperties": 1,
            "propertyNames": names,
            "properties": {ROWS: rows},
            "additionalProperties": {"anyOf": forms},
        }


@dataclass(frozen=True)
class Range:
    """Counts in units of the last decimal place, so that 0.1 and 0.2 make 0.3."""

    units: range
    decimals: int
    width: int

    @property
    def is_plain(self) -> bool:
        """Whether its values can number tasks."""
        return not self.decimals and self.units.step == 1 and self.units.start >= 0 and self.units.stop <= 2**31

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, position: int) -> str:
        units = self.units[position]
        return f"{Decimal(f'{units}e-{self.decimals}'):f}" if self.decimals else f"{units:0{self.width}d}"


Axis: TypeAlias = Range | Sequence[str] | Table


def names_of(key: str, axis: Axis) -> list[str]:
    return axis.names if isinstance(axis, Table) else [key]


def read_axes(sweep: object, folder: Path, files: Path | None) -> dict[str, Axis]:
    if not isinstance(sweep, dict) or not sweep:
        raise ValueError("expected names with their values, such as {seed: 1-5, rate: [0.1, 0.01]}")
    axes: dict[str, Axis] = {}
    variables: dict[str, str] = {}
    for key, given in sweep.items():
        with under(key):
            if not _NAME.fullmatch(key):
                raise ValueError("a name is up to 64 letters, digits, hyphens and underscores, from a letter")
            if key.lower() == ROWS and isinstance(given, str) and not _RANGE.fullmatch(given.strip()):
                axes[key] = read_table(folder / os.path.expanduser(given))
            else:
                axes[key] = _axis(given, folder, files)
            for name in names_of(key, axes[key]):
                if (other := variables.get(variable(name))) is not None:
                    raise ValueError(f"{name} and {other} would share the variable {variable(name)}; rename one")
                variables[variable(name)] = name
        _check_size(math.prod(map(len, axes.values())))
    return axes


def read_array(text: str) -> Array:
    """The argument of `--array`. Among numbers a range counts, so 1-3,5 is four values, and %N limits how many run."""
    listed, _, limit = text.partition("%")
    if not _TASK_NUMBER.fullmatch(limit):
        # In a list such as 10%,20% or a%20b,c, a percent sign is text.
        return Array(_array_values(text), None)
    if not int(limit):
        raise ValueError("after % comes the most tasks that may run at once, as in 1-40%4, which cannot be 0")
    return Array(_array_values(listed), int(limit))


def _array_values(text: str) -> str | list[str] | Numbered:
    parts = text.split(",")
    if len(parts) > 1 and "" in parts:
        raise ValueError("a comma has no value beside it")
    if not all(map(_is_numeric, parts)):
        if len(parts) == 1:
            raise ValueError(f"expected a range such as 1-100 or 1-40%4, or a list such as a,b, not {shorten(text)}")
        return parts
    ranges = [_RANGE.fullmatch(part.strip()) for part in parts]
    axes = [_range(*match.groups("1")) if match else [part.strip()] for part, match in zip(parts, ranges, strict=True)]
    _check_size(sum(map(len, axes)))
    if len(axes) == 1 and isinstance(axes[0], Range) and axes[0].is_plain:
        return text
    values = [axis[position] for axis in axes for position in range(len(axis))]
    can_name_tasks = all(map(_TASK_NUMBER.fullmatch, values)) and len(set(map(int, values))) == len(values)
    return Numbered(values) if can_name_tasks else values


def _is_numeric(part: str) -> bool:
    return bool(_RANGE.fullmatch(part.strip()) or re.fullmatch(_NUMBER, part.strip()))


def _check_size(size: int) -> None:
    if size > MOST_TASKS:
        raise ValueError(f"a sweep may have {MOST_TASKS:,} tasks, and this makes at least {size:,}")


def _axis(given: object, folder: Path, files: Path | None) -> Axis:
    if isinstance(given, list | Numbered):
        if not given:
            raise ValueError("the list is empty, so there would be no task")
        return given
    if isinstance(given, str) and (match := _RANGE.fullmatch(given.strip())):
        return _range(*match.groups("1"))
    if isinstance(given, dict) and None not in given.values():
        if given.keys() == {"glob"}:
            return _matches(given["glob"], folder, files)
        if given.keys() - {"step"} == {"start", "end"}:
            return _range(given["start"], given["end"], given.get("step", "1"))
        raise ValueError("give start and end, and perhaps step; or give glob alone")
    raise ValueError(_FORMS)


def _range(*bounds: str) -> Range:
    for bound in bounds:
        if not re.fullmatch(_NUMBER, bound):
            raise ValueError(f"expected a number such as 5 or 0.25, not {shorten(bound)}")
    parts = [bound.partition(".") for bound in bounds]
    decimals = max(len(fraction) for _, _, fraction in parts)
    start, end, step = (int(whole + fraction.ljust(decimals, "0")) for whole, _, fraction in parts)
    if step == 0:
        raise ValueError("the step must not be zero")
    if (end - start) * step < 0:
        raise ValueError(f"steps of {bounds[2]} never lead from {bounds[0]} to {bounds[1]}")
    _check_size((end - start) // step + 1)
    width = len(bounds[0]) if bounds[0].startswith("0") else 1
    return Range(range(start, end + (1 if step > 0 else -1), step), decimals, width)


def _matches(pattern: str, folder: Path, files: Path | None) -> list[str]:
    found = glob.iglob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    paths = sorted({os.path.normpath(os.path.join(folder, path)) for path in islice(found, MOST_TASKS + 1)})
    if not paths:
        raise ValueError(f"nothing matches {shorten(pattern)} in {folder}")
    _check_size(len(paths))
    return paths if files is None else [_as_shipped(path, files) for path in paths]


def _as_shipped(path: str, files: Path) -> str:
    root = os.path.join(files, "")
    if not os.path.join(path, "").startswith(root):
        raise ValueError(f"{path} is outside {files}, the folder that files sends to the nodes")
    relative = path[len(root) :] or "."
    # A program would take it for an option.
    return f"./{relative}" if relative.startswith("-") else relative
