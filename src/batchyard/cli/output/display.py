"""The forms of an answer: a table on a terminal, tab-separated lines in a pipe, or JSON."""

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Any, TypeAlias

from batchyard.cli.errors import printable
from batchyard.cli.output.styles import shortened, styled, width

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """A value that a person and a program want written differently."""

    plain: str
    pretty: str
    style: str = ""


Value: TypeAlias = Cell | str | int | None

_ABSENT = "-"
_GAP = "  "
_LEAST_LAST_COLUMN = 20
_WIDEST_EXTRA = 24
_TONES = {"good": "green", "busy": "cyan", "bad": "red", "wary": "yellow"}


def state(status: Mapping[str, str], plain: str | None = None) -> Cell:
    """A status as the server gave it. `plain` is for a column in which programs expect one of Batch's states."""
    return Cell(plain or status["words"].replace(" ", "-"), status["words"], _TONES.get(status["tone"], ""))


def moment(text: str | None) -> Cell | None:
    if text is None:
        return None
    return Cell(f"{text[:19]}Z", f"{_span(_seconds_between(text, None))} ago")


def duration(execution: Mapping[str, Any]) -> Cell | None:
    """How long a process ran, or has run so far."""
    if "startTime" not in execution:
        return None
    return elapsed(_seconds_between(execution["startTime"], execution.get("endTime")))


def elapsed(seconds: float | None) -> Cell | None:
    return None if seconds is None else Cell(f"{seconds:.3f}", _span(seconds))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def task_name(task_id: str, *, capital: bool = False) -> str:
    """`run` gives a lone command with flags the id "task", and "Task task" reads as a slip."""
    if task_id == "task":
        return "The task" if capital else "the task"
    return f"{'Task' if capital else 'task'} {task_id}"


def note(message: str) -> None:
    """A remark that is no part of the answer."""
    sys.stdout.flush()
    print(printable(message), file=sys.stderr, flush=True)


class Display:
    def __init__(self, as_json: bool) -> None:
        self.is_json = as_json
        self.is_for_people = not as_json and sys.stdout.isatty()

    def result(self, sentence: str, facts: Json) -> None:
        print(json.dumps(facts) if self.is_json else printable(sentence), flush=True)

    def listing(
        self, titles: Sequence[str], rows: Iterable[tuple[Json, Sequence[Value]]], nothing: str, *, extras: int = 0
    ) -> None:
        """Each item comes with its cells. Only a table holds them all in memory.

        The last `extras` columns are the user's own. In a pipe they stay at the end, so the others keep their numbers.
        """
        if self.is_json:
            write_array(item for item, _ in rows)
        elif not self.is_for_people:
            for _, cells in rows:
                print(tab_separated(cells))
        elif table := [cells for _, cells in rows]:
            lines, hidden = _with_extras_that_fit([_headings(titles), *table], extras)
            _draw(lines, shorten=True)
            if hidden:
                note(f"There is no room for {counted(hidden, 'more column')}. --csv writes them all.")
        else:
            note(nothing)
        sys.stdout.flush()

    def details(self, item: Json, fields: Mapping[str, Value]) -> None:
        """A line for each field that has a value."""
        given = {name: value for name, value in fields.items() if value not in (None, "")}
        if self.is_json:
            print(json.dumps(item))
        elif self.is_for_people:
            _draw(list(zip(_headings(list(given)), given.values(), strict=True)), shorten=False)
        else:
            for name, value in given.items():
                print(f"{name.lower()}\t{_cell(value).plain}")
        sys.stdout.flush()

    def appendix(self, titles: Sequence[str], rows: Iterable[Sequence[Value]], most: int = 1024) -> None:
        """A table under the details, for a person alone."""
        if self.is_for_people and (table := list(islice(rows, most))):
            print()
            _draw([_headings(titles), *table], shorten=True)


def write_array(items: Iterable[Json]) -> None:
    separator = ""
    sys.stdout.write("[")
    for item in items:
        sys.stdout.write(separator + json.dumps(item))
        separator = ",\n"
    print("]")


def tab_separated(cells: Sequence[Value]) -> str:
    return "\t".join(_cell(value).plain for value in cells)


def headed_table(titles: Sequence[str], rows: Iterable[Sequence[Value]]) -> list[tuple[str, str]]:
    """Pieces of text, each with its style."""
    return _laid_out([_headings(titles), *rows], shorten=True)


def _headings(titles: Sequence[str]) -> list[Cell]:
    return [Cell(title, title, "bold") for title in titles]


def _with_extras_that_fit(rows: list[Sequence[Value]], extras: int) -> tuple[Sequence[Sequence[Value]], int]:
    """Moves them before the column that takes the rest of the width. Also returns how many are left out."""
    if not extras:
        return rows, 0
    columns = [[_cell(value) for value in column] for column in zip(*rows, strict=True)]
    *first, last = columns[:-extras]
    added = [
        [replace(cell, pretty=shortened(cell.pretty, _WIDEST_EXTRA)) for cell in each] for each in columns[-extras:]
    ]
    ends = accumulate(max(width(cell.pretty) for cell in column) + len(_GAP) for column in (*first, *added))
    room = (os.get_terminal_size(sys.stdout.fileno()).columns or math.inf) - _LEAST_LAST_COLUMN
    shown = max(sum(end <= room for end in ends) - len(first), 1)
    return list(zip(*first, *added[:shown], last, strict=True)), extras - shown


def _draw(rows: Sequence[Sequence[Value]], *, shorten: bool) -> None:
    print("".join(styled(text, style) for text, style in _laid_out(rows, shorten=shorten)), flush=True)


def _laid_out(rows: Sequence[Sequence[Value]], *, shorten: bool) -> list[tuple[str, str]]:
    """Only the last column is ever shortened, as people copy ids."""
    table = [list(map(_cell, row)) for row in rows]
    *widths, _ = (max(width(cell.pretty) for cell in column) for column in zip(*table, strict=True))
    columns = os.get_terminal_size(sys.stdout.fileno()).columns
    room = max(columns - sum(widths) - len(_GAP) * len(widths), _LEAST_LAST_COLUMN)
    pieces = []
    for *first, last in table:
        for cell, widest in zip(first, widths, strict=True):
            pieces += [(cell.pretty + " " * (widest - width(cell.pretty)), cell.style), (_GAP, "")]
        pieces += [(shortened(last.pretty, room) if shorten and columns else last.pretty, last.style), ("\n", "")]
    return pieces[:-1]


def plain(value: Value) -> str:
    """As a program wants it, and empty if there is none."""
    return value.plain if isinstance(value, Cell) else "" if value is None else str(value)


def _cell(value: Value) -> Cell:
    if not isinstance(value, Cell):
        text = _ABSENT if value in (None, "") else str(value)
        value = Cell(text, text)
    return Cell(_one_line(value.plain or _ABSENT), _one_line(value.pretty), value.style)


def _one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", r"\n").replace("\t", r"\t")


def _seconds_between(start: str, end: str | None) -> float:
    # The server's clock may be ahead of ours.
    finish = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return max((finish - datetime.fromisoformat(start)).total_seconds(), 0)


def _span(seconds: float) -> str:
    if seconds < 1:
        return f"{int(seconds * 1000)}ms"
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{int(seconds)}s"
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if not hours:
        return f"{minutes}m{int(seconds % 60):02}s"
    return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m"
