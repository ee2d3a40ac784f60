"""Reads the rows of a sweep from CSV or JSON Lines. Values stay text, and what could be read in two ways is refused."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from batchyard.cli.jobfile.checks import read_within
from batchyard.model.errors import shorten

LARGEST_FILE = 256 * 1024 * 1024
LONGEST_LINE = 1_000_000
LONGEST_CELL = csv.field_size_limit()
MOST_ROWS = 1_000_000
MOST_COLUMNS = 1000

_LINE = re.compile(r".*\n|.+")
_LONG_LINE = re.compile(rf"^.{{{LONGEST_LINE + 1}}}", re.MULTILINE)
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs"}
# No value may hold it, so as a delimiter it leaves each line whole.
_NO_DELIMITER = "\0"
# Excel's way to name the delimiter.
_DECLARATION = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9]([eE][-+]?[0-9]+)?%?")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9.]+,[0-9]+([eE][-+]?[0-9]+)?%?")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\[\]])')
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_LONGEST_NAME = 200
_SAVE_AS_UTF8 = "in a spreadsheet, save it as CSV UTF-8"
_LONG_CELL = f"a value may have {LONGEST_CELL:,} characters; put a longer one in a file, and give its name"
_HEADER_FIRST = "the first row must name the columns, with no title above it"


class Row(NamedTuple):
    # Where it starts, as a quoted cell may have several lines.
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    rows: list[Row]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> dict[str, str]:
        return dict(zip(self.names, self.rows[position].cells, strict=True))

    def locate(self, position: int) -> str:
        return f"{self.path}:{self.rows[position].line}"


class _LineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


def read_table(path: Path) -> Table:
    """Raises ValueError, with the file, the line and the cause."""
    try:
        text = _read_text(path)
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _JSON_START.match(text)
        header, rows = _read_json_lines(text) if is_json else _read_csv(text)
        _check_names(header)
    except _LineError as error:
        raise ValueError(f"{path}:{error}") from None
    return Table(path, header.cells, rows)


def _read_text(path: Path) -> str:
    try:
        if (raw := read_within(path, LARGEST_FILE)) is None:
            raise ValueError(f"{path} is over {LARGEST_FILE >> 20} MiB, the limit for a file of rows; split it")
        text = io.TextIOWrapper(io.BytesIO(raw), "utf-8-sig").read()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise _LineError(
            error.object.count(b"\n", 0, error.start) + 1, f"this is not UTF-8 text; {_SAVE_AS_UTF8}"
        ) from None
    if (position := text.find("\0")) >= 0:
        raise _LineError(text.count("\n", 0, position) + 1, f"this has a NUL character; {_SAVE_AS_UTF8}")
    if long := _LONG_LINE.search(text):
        problem = f"a line may have {LONGEST_LINE:,} characters; give each row a line of its own"
        raise _LineError(text.count("\n", 0, long.start()) + 1, problem)
    return text


def _lines(text: str) -> Iterator[str]:
    """Unlike StringIO or split, this makes no copy of the whole text."""
    return (match[0] for match in _LINE.finditer(text))


def _check_height(text: str, rows: Iterator[tuple[int, object]], *, has_header: bool) -> None:
    """It keeps no row, so that too many are refused before they fill the memory."""
    if text.count("\n") >= MOST_ROWS and (surplus := next(islice(rows, MOST_ROWS + has_header, None), None)):
        raise _LineError(surplus[0], f"a sweep may have {MOST_ROWS:,} tasks, and this row is one more; split the file")


def _check_width(header: Row) -> None:
    if (width := sum(1 for name in header.cells if name.strip())) > MOST_COLUMNS:
        raise _LineError(header.line, f"a table may have {MOST_COLUMNS:,} columns, and this has {width:,}")


def _check_names(header: Row) -> None:
    seen = set()
    for name in header.cells:
        if name in seen:
            raise _LineError(header.line, f"two columns are named {shorten(name)}; rename one")
        if not 0 < len(name) <= _LONGEST_NAME:
            raise _LineError(header.line, f"a column's name must have 1 to {_LONGEST_NAME} characters")
        seen.add(name)


def _read_csv(text: str) -> tuple[Row, list[Row]]:
    if declared := _DECLARATION.match(text):
        # An empty line in its place keeps the numbers of the others.
        text, delimiter = text[declared.end() - 1 :], declared[1]
    else:
        delimiter = _find_delimiter(text)
    trim = _is_padded(text, delimiter)
    _check_height(text, _records(text, delimiter, trim=trim), has_header=True)
    header, *rows = list(_records(text, delimiter, trim=trim)) or [Row(1, [])]
    if not header.cells:
        raise _LineError(1, "the file is empty, so there would be no task")
    names = [" ".join(cell.split()) for cell in header.cells]
    named = [position for position, name in enumerate(names) if name]
    if all(_NUMBER.fullmatch(names[position]) for position in named):
        raise _LineError(header.line, f"this row holds only numbers; {_HEADER_FIRST}")
    if not rows:
        raise _LineError(header.line, f"no row follows this header, so there would be no task; {_HEADER_FIRST}")
    for row in rows:
        _check_row(row, header, names, named[-1] + 1, delimiter)
    _check_is_no_total(rows, names)
    # What is left out is empty, or is the index that pandas writes first, with no name.
    for row in rows:
        row.cells[:] = [row.cells[position] for position in named]
    return Row(header.line, [names[position] for position in named]), rows


def _check_row(row: Row, header: Row, names: list[str], width: int, delimiter: str) -> None:
    if row.cells == header.cells:
        raise _LineError(row.line, f"this repeats the header of line {header.line}; remove it")
    if len(row.cells) < width or any(map(str.strip, row.cells[len(names) :])):
        is_short = len(row.cells) < width
        cure = "give each column a cell, even if empty" if is_short else f"put quotes around a value with {delimiter!r}"
        counts = f"this row has {_cells(len(row.cells))}, but the header on line {header.line} has {width}"
        raise _LineError(row.line, f"{counts}; {cure}")
    for position, (name, cell) in enumerate(zip(names, row.cells, strict=False)):
        if position and not name and cell.strip():
            problem = f"column {position + 1} has no name, but line {row.line} has a value in it"
            raise _LineError(header.line, f"{problem}; {_HEADER_FIRST}")


def _check_is_no_total(rows: list[Row], names: list[str]) -> None:
    """A spreadsheet's row of totals would run as one more task. The word alone may well be a value."""
    if len(rows) < 3 or not any(_TOTAL.fullmatch(cell.strip()) for cell in rows[-1].cells):
        return
    for name, *cells in zip(names, *(row.cells for row in rows), strict=False):
        with suppress(ValueError):
            *parts, total = (float(cell.replace(",", ".")) for cell in cells)
            if total and math.isclose(sum(parts), total):
                problem = f"this looks like a row of totals, as it adds up the column {shorten(name)}"
                raise _LineError(rows[-1].line, f"{problem}; remove it or, if it is a task, move it up")


def _cells(count: int) -> str:
    return f"{count} cell" + "s" * (count != 1)


def _records(text: str, delimiter: str, *, trim: bool = False, strict: bool = True) -> Iterator[Row]:
    """Without the empty rows, which a spreadsheet writes as delimiters alone."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=trim, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, [cell.strip() for cell in cells] if trim else cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cure = 'a value in quotes must end with one, just before its delimiter, and a quote inside it is written ""'
        cause = f"{_LONG_CELL}. Or else" if "field limit" in str(error) else f"invalid CSV ({error});"
        raise _LineError(line, f"{cause} {cure}") from None


def _header(text: str, delimiter: str) -> Row:
    """The first row, as it would be with this delimiter, which may be the wrong one."""
    header = next(_records(text, delimiter, strict=False), Row(1, []))
    _check_width(header)
    return header


def _is_padded(text: str, delimiter: str) -> bool:
    """Whether the spaces around cells are layout, as in a file that was typed with a space after each comma."""
    names = [name for name in _header(text, delimiter).cells[1:] if name.strip()]
    return bool(names) and all(name.startswith(" ") for name in names)


def _find_delimiter(text: str) -> str:
    """The header decides, as csv.Sniffer would take the decimal commas in a column for delimiters."""
    found = [delimiter for delimiter in _DELIMITERS if len(_header(text, delimiter).cells) > 1]
    if not found:
        _check_is_one_column(text)
        return _NO_DELIMITER
    fitting = found if len(found) == 1 else [delimiter for delimiter in found if _is_rectangular(text, delimiter)]
    if len(fitting) != 1:
        problem = f"this header could be split at {' or at '.join(_DELIMITERS[delimiter] for delimiter in found)}"
        raise _LineError(_header(text, found[0]).line, f"{problem}; say which with a first line such as sep=;")
    return fitting[0]


def _is_rectangular(text: str, delimiter: str) -> bool:
    try:
        return len({len(row.cells) for row in islice(_records(text, delimiter), MOST_ROWS)}) == 1
    except _LineError:
        return False


def _check_is_one_column(text: str) -> None:
    """A line with no delimiter is the header of a single column, or else a title or a header that lacks names."""
    for delimiter, plural in _DELIMITERS.items():
        if delimiter not in text:
            continue
        _check_height(text, _records(text, delimiter, strict=False), has_header=True)
        rows = list(_records(text, delimiter, strict=False))
        split = [row for row in rows if len(row.cells) > 1 and not _DECIMAL_COMMA.fullmatch(delimiter.join(row.cells))]
        # A program that separates with commas leaves the other two unquoted in a value. Then few rows have them.
        if split and (delimiter == "," or split == rows[-len(split) :]):
            problem = f"{plural} split this row into {len(split[0].cells)} cells, but line {rows[0].line} has only one"
            raise _LineError(split[0].line, f"{problem}; {_HEADER_FIRST}. If this is one value, put it in quotes")


def _read_json_lines(text: str) -> tuple[Row, list[Row]]:
    def lines() -> Iterator[tuple[int, str]]:
        return ((number, line.rstrip("\n")) for number, line in enumerate(_lines(text), start=1) if line.strip())

    _check_height(text, lines(), has_header=False)
    header, rows = Row(1, []), list[Row]()
    for number, line in lines():
        values = _read_object(number, line)
        if not rows:
            header = Row(number, list(values))
            _check_width(header)
        if odd := sorted(values.keys() ^ set(header.cells)):
            here, there = ("has", "lacks") if odd[0] in values else ("lacks", "has")
            problem = f"this row {here} the key {shorten(odd[0])}, which line {header.line} {there}"
            raise _LineError(number, f"{problem}; give each row the same keys, with null for no value")
        rows.append(Row(number, [values[name] for name in header.cells]))
    if not header.cells:
        raise _LineError(header.line, "there are no values, so there would be no task")
    return header, rows


def _read_object(number: int, line: str) -> dict[str, str]:
    cure = 'write one object on each line, as pandas does with to_json(orient="records", lines=True)'
    try:
        content = _JSON.decode(line)
        texts = {key: _as_text(value) for key, value in content.items()} if isinstance(content, dict) else None
    except json.JSONDecodeError as error:
        raise _LineError(number, f"invalid JSON at column {error.colno}: {error.msg}; {cure}") from None
    except (ValueError, RecursionError) as error:
        raise _LineError(number, f"invalid JSON: {error}") from None
    if texts is None:
        raise _LineError(number, f"this is not an object; {cure}")
    # That is what pandas writes unless it is told otherwise.
    if content and all(isinstance(value, dict) and "0" in value for value in content.values()):
        raise _LineError(number, f"this holds whole columns rather than a row; {cure}")
    if any(map(_NOT_TEXT.search, (*texts, *texts.values()))):
        raise _LineError(number, "this has a NUL character or half a surrogate pair, which no program can be given")
    if len(line) > LONGEST_CELL and any(len(text) > LONGEST_CELL for text in texts.values()):
        raise _LineError(number, _LONG_CELL)
    return texts


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {shorten(key)} is given twice")
    return mapping


# Numbers stay as they were written, so 1.10 keeps its zero.
_JSON = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=msgspec.Raw, parse_float=msgspec.Raw, parse_constant=msgspec.Raw
)
