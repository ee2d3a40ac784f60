"""The user's own terminal: its size, and its raw mode."""

import os
import termios
import tty
from contextlib import suppress
from typing import Any

from batchyard.cli.output.terminal import STDERR, STDOUT
from batchyard.model.specs.terminals import TerminalSettings, Window

STDIN = 0
# Leaves the alternate screen, shows the cursor, and turns off mouse reports, bracketed paste and colours.
RESET = b"\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[m"


def own_settings() -> TerminalSettings:
    """If any stream is redirected, the command gets pipes: a terminal would mix its outputs and change their bytes."""
    if not all(map(os.isatty, (STDIN, STDOUT, STDERR))):
        return TerminalSettings()
    return TerminalSettings(window=window(), term=os.environ.get("TERM") or None)


def window() -> Window | None:
    """None once the terminal has closed."""
    try:
        rows, columns = termios.tcgetwinsize(STDIN)
    except termios.error:
        return None
    return Window(rows=rows, columns=columns)


class RawMode:
    """In it, every key reaches the task as a byte, Ctrl-C too. A terminal that has closed is left alone."""

    def __init__(self) -> None:
        self._modes: list[Any] | None = None

    def enter(self) -> None:
        if self._modes is None:
            with suppress(termios.error):
                self._modes = termios.tcgetattr(STDIN)
                # The default would throw away what has been typed ahead.
                tty.setraw(STDIN, termios.TCSANOW)

    def leave(self) -> None:
        if self._modes is not None:
            with suppress(termios.error):
                termios.tcsetattr(STDIN, termios.TCSANOW, self._modes)
            self._modes = None
