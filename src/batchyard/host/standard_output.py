"""Tells a fault of standard output from any other, wherever a command meets it."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class OutputError(OSError):
    def __str__(self) -> str:
        return f"the output could not be written: {self.strerror}"


class _Output(io.FileIO):
    _has_failed = False

    def write(self, data: Any, /) -> int:
        if self._has_failed:
            # Python would otherwise fail again as it flushes at exit.
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            # Click probes a stream with an empty write, and ignores what that raises.
            self._has_failed = bool(data)
            if isinstance(error, BrokenPipeError):
                raise
            raise OutputError(error.errno, error.strerror) from None


@contextmanager
def checked_output() -> Iterator[None]:
    """Raises OutputError, or BrokenPipeError if the reader has gone, at the latest as it ends."""
    if isinstance(usual := sys.stdout, io.TextIOWrapper) and usual is sys.__stdout__:
        raw = _Output(usual.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(
            raw if usual.write_through else io.BufferedWriter(raw),
            usual.encoding,
            # A task's words may be beyond the terminal's character set.
            errors="backslashreplace",
            line_buffering=usual.line_buffering,
            write_through=usual.write_through,
        )
    try:
        yield
    finally:
        if sys.stdout is not None:
            sys.stdout.flush()
