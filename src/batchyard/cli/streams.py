"""Follows one growing file on a node."""

from typing import Protocol

from batchyard.client.errors import ignoring
from batchyard.client.http import Client

_CHUNK = 1024 * 1024
# Each read repeats this much of the last one, to notice a file that a new try has written afresh.
_OVERLAP = 256


class Outlet(Protocol):
    def is_open(self, stream: int) -> bool: ...

    def relay(self, stream: int, data: bytes) -> None: ...


class Stream:
    """One output file of one try of a task or of a member."""

    def __init__(self, client: Client, path: str, terminal: Outlet, target: int, prefix: bytes, start: int = 0) -> None:
        self._client = client
        self._path = path
        self._terminal = terminal
        self._target = target
        self._prefix = prefix
        self._offset = start
        self._last_bytes = b""
        self._open_line = b""

    def copy_some(self) -> bool:
        """Whether more may be there already."""
        if not self._terminal.is_open(self._target):
            return False
        data = self._read_from(self._offset - len(self._last_bytes))
        if not data.startswith(self._last_bytes):
            self.end_line()
            self._offset, self._last_bytes = 0, b""
            return True
        fresh = data[len(self._last_bytes) :]
        self._offset += len(fresh)
        self._last_bytes = data[-_OVERLAP:]
        self._emit(fresh)
        return len(data) == _CHUNK

    def end_line(self) -> None:
        if self._open_line:
            self._emit(b"\n")

    def _read_from(self, start: int) -> bytes:
        with ignoring("InvalidRange"):
            headers = {"ocp-range": f"bytes={start}-{start + _CHUNK - 1}"}
            return self._client.request("GET", self._path, headers=headers).content
        return b""

    def _emit(self, data: bytes) -> None:
        if self._prefix:
            *lines, self._open_line = (self._open_line + data).split(b"\n")
            if len(self._open_line) > _CHUNK:
                lines.append(self._open_line)
                self._open_line = b""
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        self._terminal.relay(self._target, data)
