"""Writes one file of a process's output: exactly to a pipe, harmlessly to a terminal, or as JSON lines."""

import codecs
import errno
import json
import locale
import os
import re

from batchyard.cli.display import Json
from batchyard.cli.errors import CommandError
from batchyard.cli.streams import Outlet
from batchyard.cli.terminal import STDERR, STDOUT, Terminal

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# A carriage return is let through, as progress bars are drawn with it.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class LogOutlet(Outlet):
    """With `origin`, each line becomes a JSON object that holds those facts too."""

    def __init__(self, terminal: Terminal, prefix: str, origin: Json | None) -> None:
        super().__init__(terminal, prefix)
        self._origin = origin
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def is_open(self, stream: int) -> bool:
        return self._origin is not None or super().is_open(stream)

    def relay(self, stream: int, data: bytes) -> None:
        if self._origin is None:
            super().relay(stream, data)
        else:
            self._stream = stream
            facts = self._origin | {"stream": "stderr" if stream == STDERR else "stdout"}
            lines = self._lines.whole_lines(data)
            objects = (json.dumps(facts | {"line": line.decode(errors="backslashreplace")}) for line in lines)
            self._write(STDOUT, "".join(f"{text}\n" for text in objects).encode())

    def _write(self, stream: int, data: bytes) -> None:
        if os.isatty(stream):
            text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", self._decoder.decode(data)))
            data = text.encode(locale.getpreferredencoding(False), "backslashreplace")
        super()._write(stream, data)
        if self._terminal.fault:
            raise CommandError(f"the output could not be written: {self._terminal.fault}")
        if not self._terminal.is_open(STDOUT):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
