"""Reads from its node the output that the server has no log of: a start task's, or an earlier release's."""

import time
from dataclasses import dataclass

from batchyard.cli.follow.sources import NodeOutput
from batchyard.cli.follow.writers import OutputWriter, WriterFactory
from batchyard.cli.output import executions
from batchyard.cli.output.terminal import STDERR, STDOUT
from batchyard.cli.status import queries
from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import Client, route
from batchyard.model import layout

SECONDS_TO_WAIT_FOR_A_NODE = 30

_FILES = {STDOUT: layout.STDOUT, STDERR: layout.STDERR}
# After a restart of the server, a node may take a moment to be in reach again.
_OUT_OF_REACH = ("TaskFilesUnavailable", "OperationNotValidOnNode")
_CHUNK = 1024 * 1024
# Each read repeats this much of the last one, to notice a file that a new try has written afresh.
_OVERLAP = 256
_REMOVED = ("NodeNotFound", "PoolNotFound")
_PAUSE = 0.2
_BLOCK = 256 * 1024


@dataclass(frozen=True)
class LogOptions:
    follow: bool
    as_json: bool = False
    # How many of the lines that are there already to show from each file.
    tail: int | None = None
    node_id: str | None = None
    try_number: int | None = None


class _File:
    """Standard output or error of one try."""

    def __init__(self, client: Client, path: str, writer: OutputWriter, target: int, start: int = 0) -> None:
        self._client = client
        self._path = path
        self._writer = writer
        self._target = target
        self._offset = start
        self._last_bytes = b""

    def copy_some(self) -> bool:
        """Whether more may be there already."""
        data = self._read_from(self._offset - len(self._last_bytes))
        if not data.startswith(self._last_bytes):
            self.end_line()
            self._offset, self._last_bytes = 0, b""
            return True
        fresh = data[len(self._last_bytes) :]
        self._offset += len(fresh)
        self._last_bytes = data[-_OVERLAP:]
        self._writer.relay(self._target, fresh)
        return len(data) == _CHUNK

    def end_line(self) -> None:
        self._writer.end_line()

    def _read_from(self, start: int) -> bytes:
        with ignoring("InvalidRange"):
            headers = {"ocp-range": f"bytes={start}-{start + _CHUNK - 1}"}
            return self._client.request("GET", self._path, headers=headers).content
        return b""


@dataclass
class _Reading:
    try_number: int
    files: list[_File]

    def end_lines(self) -> None:
        for stream in self.files:
            stream.end_line()


class NodeFiles:
    def __init__(self, client: Client, writers: WriterFactory, options: LogOptions, job_id: str = "") -> None:
        self._client = client
        self._writers = writers
        self._terminal = writers.terminal
        self._options = options
        self._job_id = job_id
        self._open: dict[str, _Reading] = {}
        self._done: dict[str, str] = {}
        self._lost_nodes: set[str] = set()
        self.tail = options.tail
        self.has_read = self.has_losses = False

    def copy(self, source: NodeOutput) -> None:
        ending = source.execution.get("endTime", "")
        if self._done.get(source.name) == ending or self._options.node_id not in (None, source.node_id):
            return
        self.has_read = True
        if source.is_over:
            self._finish(source)
            self._done[source.name] = ending
        elif not self._has_restarted(source):  # If it has, the files may still be those of the try before.
            try:
                self._drain(source)
            except RefusedError as error:
                # A process that has only just started has no files, and one that is followed is read again.
                if error.code in _OUT_OF_REACH and not self._options.follow:
                    self._report_loss(source, error)

    def close(self) -> None:
        for reading in self._open.values():
            reading.end_lines()

    def _has_restarted(self, source: NodeOutput) -> bool:
        reading = self._open.get(source.name)
        if reading is None or reading.try_number == source.try_number:
            return False
        self._open.pop(source.name).end_lines()
        self._terminal.say(f"{source.name} started again (try {source.try_number}).", "yellow")
        return True

    def _finish(self, source: NodeOutput) -> None:
        self._has_restarted(source)
        was_lost = source.node_id in self._lost_nodes
        try:
            if was_lost:  # It may be back, but is not waited for again.
                self._drain(source)
            else:
                self._drain_when_reachable(source)
        except RefusedError as error:
            if was_lost:
                self._show_kept_end(source)
            elif "exitCode" in source.execution:
                self._report_loss(source, error)
        if reading := self._open.pop(source.name, None):
            reading.end_lines()
        if "exitCode" not in source.execution and (cause := executions.cause(source.execution)):
            self._terminal.say(f"{source.name}: {cause}", "yellow")

    def _drain_when_reachable(self, source: NodeOutput) -> None:
        deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_A_NODE * self._options.follow
        while True:
            try:
                return self._drain(source)
            except RefusedError as error:
                if error.code not in _OUT_OF_REACH:
                    raise
                # This is refused in its turn if the node has been removed.
                self._client.get(route("pools", source.pool_id, "nodes", source.node_id), {"$select": "id"})
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_PAUSE)

    def _drain(self, source: NodeOutput) -> None:
        if source.name not in self._open:
            files = [self._open_file(source, stream) for stream in _FILES]
            self._open[source.name] = _Reading(source.try_number, files)
        for stream in self._open[source.name].files:
            while stream.copy_some():
                pass
            if source.is_over:
                stream.end_line()
        self._lost_nodes.discard(source.node_id)

    def _open_file(self, source: NodeOutput, stream: int) -> _File:
        path = source.folder + route(_FILES[stream])
        start = 0 if self.tail is None else _start_of_last_lines(self._client, path, self.tail)
        return _File(self._client, path, self._writer(source), stream, start)

    def _writer(self, source: NodeOutput) -> OutputWriter:
        return self._writers.open(source.task_id, source.member, source.node_id, source.try_number)

    def _report_loss(self, source: NodeOutput, error: RefusedError) -> None:
        self.has_losses = True
        place = f"node {source.node_id} of pool {source.pool_id}"
        if error.code in _REMOVED:
            self._lost_nodes.add(source.node_id)
            message = f"The output is gone: it lay on {place}, which has been removed."
        elif error.code in _OUT_OF_REACH:
            self._lost_nodes.add(source.node_id)
            message = f"The output on {place} cannot be read now, as the node is out of reach."
        elif error.code == "TaskFilesCleanedup":
            message = f"The output of {source.name} was removed when its retentionTime ran out."
        else:
            message = f"The output of {source.name} is no longer on {place}: {error}"
        self._terminal.say(message, "yellow")
        self._show_kept_end(source)

    def _show_kept_end(self, source: NodeOutput) -> None:
        kept = source.execution.get("stderrTail", "")
        if source.task_id and not source.member and "failureInfo" in source.execution:
            with ignoring("TaskNotFound"):
                kept = queries.task_explanation(self._client, self._job_id, source.task_id).get("stderrTail", "")
        if kept:
            self._terminal.say(f"The server kept the end of the standard error of {source.name}:", "yellow")
            self._writer(source).relay(STDERR, kept.removesuffix("\n").encode(errors="replace") + b"\n")


def _start_of_last_lines(client: Client, path: str, lines: int) -> int:
    """Reads backwards, so the cost is that of the lines and not of the file."""
    # A refusal of HEAD has no body to give its cause, and one of GET has.
    with ignoring("InvalidRange"):
        client.request("GET", path, headers={"ocp-range": "bytes=0-0"})
    size = int(client.request("HEAD", path).headers["Content-Length"])
    if not lines:
        return size
    # The last byte belongs to the last line, whether or not it is a line end.
    for end in range(size - 1, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        block = client.request("GET", path, headers={"ocp-range": f"bytes={start}-{end - 1}"}).content
        before, *after = block.rsplit(b"\n", lines)
        if len(after) == lines:
            return start + len(before) + 1
        lines -= len(after)
    return 0
