"""The `--format`, `--Format` and `--sort` options that `squeue` and `sinfo` share."""

import re
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, NamedTuple

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query.arguments import Arguments
from batchyard.slurm.query.values import printable

MOST_COLUMNS = 200
_DEFAULT_WIDTH = "20"


class Field(NamedTuple):
    # For --format, and for --Format. Either may be empty.
    letter: str
    name: str
    title: str
    read: Callable[[Any], object]
    # What it sorts by, if not by what it shows.
    key: Callable[[Any], object] | None = None
    # On the right of a column that is too narrow, a duration is shown whole.
    is_duration: bool = False


class Column(NamedTuple):
    field: Field
    width: int
    is_right: bool
    suffix: str

    def fit(self, value: object) -> str:
        text = printable(value)[: self.width or None]
        return (text.rjust(self.width) if self.is_right else text.ljust(self.width)) + self.suffix

    def cell(self, row: object) -> str:
        value = self.field.read(row)
        return (
            str(value).rjust(self.width) + self.suffix if self.is_right and self.field.is_duration else self.fit(value)
        )


class Layout(NamedTuple):
    prefix: str
    columns: list[Column]

    def show(self, rows: Iterable[object], *, with_header: bool) -> None:
        if with_header:
            print(self.prefix + "".join(column.fit(column.field.title) for column in self.columns))
        for row in rows:
            print(self.prefix + "".join(column.cell(row) for column in self.columns))


def chosen_layout(given: Arguments, fields: Sequence[Field], default: str, *, is_preset: bool) -> Layout:
    """An option such as --long, which picks the default, wins over the variables but not over a format."""
    if "Format" in given:
        return _by_names(given.value("Format"), fields)
    if "format" in given or (given.value("format") and not is_preset):
        return _by_letters(given.value("format"), fields)
    if given.value("Format") and not is_preset:
        return _by_names(given.value("Format"), fields)
    return _by_letters(default, fields)


def check_count(columns: Sized) -> None:
    if len(columns) > MOST_COLUMNS:
        raise SlurmError(f"a format or an order may name at most {MOST_COLUMNS} fields")


def _by_letters(text: str, fields: Sequence[Field]) -> Layout:
    if text == "%all":
        text = "|".join(f"%{field.letter}" for field in fields if field.letter)
    prefix, *pieces = text.split("%")
    columns = []
    for piece in pieces:
        match = re.fullmatch(r"(\.?)([0-9]{0,4})(.?)(.*)", piece, re.DOTALL)
        assert match is not None
        columns.append(Column(_lettered(match[3], fields), int(match[2] or 0), bool(match[1]), match[4]))
    check_count(columns)
    return Layout(prefix, columns)


def _by_names(text: str, fields: Sequence[Field]) -> Layout:
    known = {field.name.lower(): field for field in fields if field.name}
    columns = []
    for piece in filter(None, text.split(",")):
        name, colon, rest = piece.partition(":")
        if name.lower() not in known:
            names = ", ".join(field.name for field in known.values())
            raise SlurmError(f"Invalid format specification: {name}. The fields are {names}")
        match = re.fullmatch(r"(\.?)([0-9]{0,4})(.*)", rest if colon else _DEFAULT_WIDTH, re.DOTALL)
        assert match is not None
        columns.append(Column(known[name.lower()], int(match[2] or 0), bool(match[1]), match[3]))
    check_count(columns)
    return Layout("", columns)


def _lettered(letter: str, fields: Sequence[Field]) -> Field:
    for field in fields:
        if letter and field.letter == letter:
            return field
    letters = " ".join(f"%{field.letter}" for field in fields if field.letter)
    raise SlurmError(f"Invalid format specification: %{letter}. The fields are {letters}")


def sort(rows: list[Any], order: str, fields: Sequence[Field]) -> None:
    keys = re.findall(r"([+-]?)([^,+-])", order)
    check_count(keys)
    for sign, letter in reversed(keys):
        field = _lettered(letter, fields)
        key: Callable[[Any], Any] = field.key or field.read
        rows.sort(key=key, reverse=sign == "-")
