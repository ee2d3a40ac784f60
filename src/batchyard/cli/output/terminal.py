"""The two output streams, shared by the tasks' bytes, our own messages and a line of progress."""

import io
import locale
import os
import select
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from batchyard.cli.errors import printable
from batchyard.cli.output.styles import is_dumb, styled

if TYPE_CHECKING:
    from rich.console import RenderableType

STDOUT = 1
STDERR = 2

_ERASE_LINE = b"\r\x1b[K"
_SECONDS_BETWEEN_LOGGED_PROGRESS = 2
_USUAL_COLUMNS = 80


class Terminal:
    """A stream that cannot be written to is dropped, so that the job is still seen to its end."""

    def __init__(self) -> None:
        self._live = os.isatty(STDERR) and not is_dumb()
        # Streams that end up in the same place as our own messages.
        self._shared = {STDERR, STDOUT} if _same_file(STDOUT, STDERR) else {STDERR}
        self._mid_line = False
        self._progress = ""
        self._progress_time = time.monotonic()
        self._dropped: set[int] = set()
        # Why output was lost, unless its reader merely went away.
        self.fault: str | None = None

    def is_open(self, stream: int) -> bool:
        return stream not in self._dropped

    def relay(self, stream: int, data: bytes) -> None:
        if not data:
            return
        self.clear_progress()
        self._write(stream, data)
        if stream in self._shared:
            self._mid_line = not data.endswith(b"\n")

    def control(self, sequence: bytes) -> None:
        """Send what changes the terminal's state, and leaves its cursor where it is."""
        if self._live:
            self._write(STDERR, sequence)

    def say(self, message: str, style: str = "") -> None:
        self._add(styled(printable(message), style if self._live else "") + "\n")

    def show(self, renderable: "RenderableType") -> None:
        from rich.console import Console

        # Rich only renders: left to write, it would end the program when a stream fails.
        text = io.StringIO()
        Console(file=text, force_terminal=self._live, markup=False, emoji=False, highlight=False).print(renderable)
        self._add(text.getvalue())

    def progress(self, text: str) -> None:
        """Redraw one line on a terminal. Elsewhere, add a line now and then."""
        if text == self._progress or self._mid_line:
            return
        if self._live:
            self._write(STDERR, _ERASE_LINE + _encoded(styled(text[: _columns() - 1], "cyan")))
            self._progress = text
        elif time.monotonic() - self._progress_time >= _SECONDS_BETWEEN_LOGGED_PROGRESS:
            self.say(text)
            self._progress, self._progress_time = text, time.monotonic()

    def clear_progress(self) -> None:
        if self._live and self._progress:
            self._write(STDERR, _ERASE_LINE)
            self._progress = ""

    def _add(self, lines: str) -> None:
        self.relay(STDERR, b"\n" * self._mid_line + _encoded(lines))

    def _write(self, stream: int, data: bytes) -> None:
        while data and self.is_open(stream):
            try:
                data = data[os.write(stream, data) :]
            except BlockingIOError:
                select.select([], [stream], [])
            except OSError as error:
                self._dropped.add(stream)
                if not isinstance(error, BrokenPipeError):
                    self.fault = error.strerror


def _encoded(text: str) -> bytes:
    return text.encode(locale.getpreferredencoding(False), "replace")


def _columns() -> int:
    """Of a terminal that may not know its size, or may have hung up."""
    with suppress(OSError):
        return os.get_terminal_size(STDERR).columns or _USUAL_COLUMNS
    return _USUAL_COLUMNS


def _same_file(first: int, second: int) -> bool:
    try:
        return os.path.sameopenfile(first, second)
    except OSError:
        return False
