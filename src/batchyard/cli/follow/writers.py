"""Writes one stream of a process's output: as it is, with a prefix, harmlessly to a terminal, or as JSON lines."""

import codecs
import errno
import json
import locale
import os
import re
from dataclasses import dataclass

from batchyard.cli.errors import CommandError
from batchyard.cli.output.display import Json
from batchyard.cli.output.terminal import STDERR, STDOUT, Terminal

_LONGEST_LINE = 1024 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# A carriage return is let through, as progress bars are drawn with it.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class LineBuffer:
    """Holds back the last line until it is whole, or too long to keep."""

    def __init__(self) -> None:
        self.open_line = b""

    def whole_lines(self, data: bytes) -> list[bytes]:
        *lines, self.open_line = (self.open_line + data).split(b"\n")
        if len(self.open_line) > _LONGEST_LINE:
            lines.append(self.open_line)
            self.open_line = b""
        return lines

    def prefixed(self, prefix: bytes, data: bytes) -> bytes:
        lines = self.whole_lines(data)
        return prefix + (b"\n" + prefix).join(lines) + b"\n" if lines else b""


class OutputWriter:
    """Passes one stream's bytes on as they are, or with a prefix, line by line."""

    def __init__(self, terminal: Terminal, prefix: str) -> None:
        self._terminal = terminal
        self._prefix = prefix.encode()
        self._lines = LineBuffer()
        self._stream = STDOUT

    def relay(self, stream: int, data: bytes) -> None:
        self._stream = stream
        self._write(stream, self._lines.prefixed(self._prefix, data) if self._prefix else data)

    def end_line(self) -> None:
        if self._lines.open_line:
            self.relay(self._stream, b"\n")

    def _write(self, stream: int, data: bytes) -> None:
        self._terminal.relay(stream, data)


class EscapingWriter(OutputWriter):
    """With `origin`, each line becomes a JSON object that holds those facts too."""

    def __init__(self, terminal: Terminal, prefix: str, origin: Json | None) -> None:
        super().__init__(terminal, prefix)
        self._origin = origin
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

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


@dataclass(frozen=True)
class WriterFactory:
    """With `named`, each line starts with the task or the node that wrote it. A member's always names it."""

    terminal: Terminal
    named: bool
    # For `run`, whose tasks write to the terminal as if they had it, and go on when nobody reads.
    is_raw: bool = False
    as_json: bool = False

    def is_open(self, stream: int) -> bool:
        return self.as_json or self.terminal.is_open(stream)

    def open(self, task_id: str | None, member: str | None, node_id: str, number: int | None) -> OutputWriter:
        label = (" ".join(filter(None, (task_id, member))) or node_id) if self.named else member
        prefix = f"[{label}] " if label else ""
        if self.is_raw:
            return OutputWriter(self.terminal, prefix)
        origin = {"taskId": task_id, "member": member, "nodeId": node_id, "try": number}
        return EscapingWriter(self.terminal, prefix, origin if self.as_json else None)
