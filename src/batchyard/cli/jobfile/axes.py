"""The values that each name of a sweep takes: a range, a list, or the files that match a pattern."""

import glob
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from batchyard.cli.jobfile.shapes import ListOf, Record, Schema, Shape, Text, Verbatim, under
from batchyard.model.errors import shorten

MOST_TASKS = 1_000_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NUMBER = r"-?[0-9]{1,18}(?:\.[0-9]{1,18})?"
_RANGE = re.compile(rf"({_NUMBER}) *(?:-|\u2013|\.\.) *({_NUMBER})(?: *: *({_NUMBER}))?")
_FORMS = "expected a range such as 1-100 or 0-100:5, a list such as [a, b], or {glob: PATTERN}"
_LIST = ListOf(Verbatim())
_MAPPING = Record("SweepValues", dict.fromkeys(("start", "end", "step", "glob"), Text()))


class Axes(Shape):
    """The value of `sweep`. Its keys are the user's own."""

    def read(self, value: object) -> Any:
        if not isinstance(value, dict):
            return super().read(value)
        axes = {}
        for name, item in value.items():
            with under(name):
                shape = _LIST if isinstance(item, list) else _MAPPING if isinstance(item, dict) else Text()
                axes[name] = shape.read(item)
        return axes

    def schema(self, definitions: Schema) -> Schema:
        forms = [
            {"type": "string", "pattern": f"^{_RANGE.pattern}$", "examples": ["1-100", "0-100:5"]},
            {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean", "null"]}},
            _MAPPING.schema(definitions),
        ]
        names = {"pattern": f"^{_NAME.pattern}$"}
        return {"type": "object", "minProperties": 1, "propertyNames": names, "additionalProperties": {"anyOf": forms}}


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


Axis: TypeAlias = Range | Sequence[str]


def variable(name: str) -> str:
    """The environment variable that holds a name's value."""
    return "BATCHYARD_SWEEP_" + name.upper().replace("-", "_")


def read_axes(sweep: object, folder: Path, files: Path | None) -> dict[str, Axis]:
    if not isinstance(sweep, dict) or not sweep:
        raise ValueError("expected names with their values, such as {seed: 1-5, rate: [0.1, 0.01]}")
    axes: dict[str, Axis] = {}
    variables: dict[str, str] = {}
    for name, given in sweep.items():
        with under(name):
            if not _NAME.fullmatch(name):
                raise ValueError("a name is up to 64 letters, digits, hyphens and underscores, from a letter")
            if (other := variables.setdefault(variable(name), name)) != name:
                raise ValueError(f"this name and {other} would share the variable {variable(name)}")
            axes[name] = _axis(given, folder, files)
        _check_size(math.prod(map(len, axes.values())))
    return axes


def listed(text: str) -> str | list[str]:
    """The values of `--array`, as a job file gives them. Among numbers a range counts: 1-3,5 is four values."""
    parts = text.split(",")
    ranges = [_RANGE.fullmatch(part.strip()) for part in parts]
    if len(parts) == 1:
        if not ranges[0]:
            raise ValueError(f"expected a range such as 1-100 or 0-100:5, or a list such as a,b, not {shorten(text)}")
        return text
    if "" in parts:
        raise ValueError("a comma has no value beside it")
    if not all(match or re.fullmatch(_NUMBER, part.strip()) for part, match in zip(parts, ranges, strict=True)):
        return parts
    axes: list[Axis] = [
        _range(*match.groups("1")) if match else [part.strip()] for part, match in zip(parts, ranges, strict=True)
    ]
    _check_size(sum(map(len, axes)))
    return [axis[position] for axis in axes for position in range(len(axis))]


def _check_size(size: int) -> None:
    if size > MOST_TASKS:
        raise ValueError(f"a sweep may have {MOST_TASKS:,} tasks, and this makes at least {size:,}")


def _axis(given: object, folder: Path, files: Path | None) -> Axis:
    if isinstance(given, list):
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
