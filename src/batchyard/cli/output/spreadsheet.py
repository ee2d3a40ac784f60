"""Writes a table as CSV in which a spreadsheet finds no formula."""

import codecs
import csv
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from tempfile import SpooledTemporaryFile

from batchyard.cli.errors import printable

# Excel takes the full-width forms of the four signs for them too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_MOST_IN_MEMORY = 16 * 1024**2


def write_csv(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Nothing is written before the last row has come, so a failure leaves no table that looks whole."""
    is_ascii, on_terminal = True, sys.stdout.isatty()
    with SpooledTemporaryFile(_MOST_IN_MEMORY) as spool:
        # Where the semicolon separates, only quotes keep a cell that has one in one piece.
        writer = csv.writer(codecs.getwriter("utf-8")(spool), quoting=csv.QUOTE_ALL, lineterminator="\n")
        for row in chain([titles], rows):
            is_ascii = is_ascii and all(cell.isascii() for cell in row)
            writer.writerow(_as_text(printable(cell) if on_terminal else cell) for cell in row)
        spool.seek(0)
        if not is_ascii and not on_terminal:
            # Excel reads a file that lacks the mark in the system's code page.
            sys.stdout.buffer.write(codecs.BOM_UTF8)
        shutil.copyfileobj(spool, sys.stdout.buffer)
    sys.stdout.flush()


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
