"""Follows one growing file on a node, for `run` and for `logs`."""

from batchyard.cli.terminal import STDERR, STDOUT, Terminal
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model import layout

# What tells where a task's output lies.
TASK_FIELDS = "id,state,executionInfo,nodeInfo,gang,multiInstanceSettings"
FILES = {STDOUT: layout.STDOUT, STDERR: layout.STDERR}
# After a restart of the server, a node may take a moment to be in reach again.
OUT_OF_REACH = ("TaskFilesUnavailable", "OperationNotValidOnNode")
SECONDS_TO_WAIT_FOR_A_NODE = 30

_CHUNK = 1024 * 1024
_LONGEST_LINE = 1024 * 1024
# Each read repeats this much of the last one, to notice a file that a new try has written afresh.
_OVERLAP = 256


def node_folder(pool_id: str, node_id: str, directory: str) -> str:
    return route("pools", pool_id, "nodes", node_id, "files", *directory.split("/"))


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
        return b"".join(prefix + line + b"\n" for line in self.whole_lines(data))


class Outlet:
    """Passes one file's bytes on as they are, or with a prefix, line by line."""

    def __init__(self, terminal: Terminal, prefix: str) -> None:
        self._terminal = terminal
        self._prefix = prefix.encode()
        self._lines = LineBuffer()
        self._stream = STDOUT

    def is_open(self, stream: int) -> bool:
        return self._terminal.is_open(stream)

    def relay(self, stream: int, data: bytes) -> None:
        self._stream = stream
        self._write(stream, self._lines.prefixed(self._prefix, data) if self._prefix else data)

    def end_line(self) -> None:
        if self._lines.open_line:
            self.relay(self._stream, b"\n")

    def _write(self, stream: int, data: bytes) -> None:
        self._terminal.relay(stream, data)


class Stream:
    """One output file of one try of a task or of a member."""

    def __init__(self, client: Client, path: str, outlet: Outlet, target: int, start: int = 0) -> None:
        self._client = client
        self._path = path
        self._outlet = outlet
        self._target = target
        self._offset = start
        self._last_bytes = b""

    def copy_some(self) -> bool:
        """Whether more may be there already."""
        if not self._outlet.is_open(self._target):
            return False
        data = self._read_from(self._offset - len(self._last_bytes))
        if not data.startswith(self._last_bytes):
            self.end_line()
            self._offset, self._last_bytes = 0, b""
            return True
        fresh = data[len(self._last_bytes) :]
        self._offset += len(fresh)
        self._last_bytes = data[-_OVERLAP:]
        self._outlet.relay(self._target, fresh)
        return len(data) == _CHUNK

    def end_line(self) -> None:
        self._outlet.end_line()

    def _read_from(self, start: int) -> bytes:
        with ignoring("InvalidRange"):
            headers = {"ocp-range": f"bytes={start}-{start + _CHUNK - 1}"}
            return self._client.request("GET", self._path, headers=headers).content
        return b""
