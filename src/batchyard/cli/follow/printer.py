"""Prints the frames of a job's logs: each byte once and in order, or else a word on what is missing."""

import time
from collections.abc import Iterator, Mapping

from batchyard.cli.follow import sources
from batchyard.cli.follow.node_files import SECONDS_TO_WAIT_FOR_A_NODE, LogOptions, NodeFiles
from batchyard.cli.follow.writers import OutputWriter, WriterFactory
from batchyard.cli.output import executions
from batchyard.cli.output.display import task_name
from batchyard.cli.status.explanations import quote_culprit, with_code
from batchyard.client import logs
from batchyard.client.http import Client
from batchyard.model.replies.logs import (
    LARGEST_EXCERPT,
    STREAM_NAMES,
    Absent,
    Closed,
    EarlierTry,
    End,
    Excerpt,
    Frame,
    Obstacle,
    Output,
    Retried,
    Source,
    Unfinished,
)
from batchyard.model.replies.states import TryResult

_DESCRIPTORS = {name: descriptor for descriptor, name in STREAM_NAMES.items()}
_PAUSE = 0.2
_ENDINGS = {
    TryResult.SUCCEEDED: "succeeded",
    TryResult.FAILED: "failed",
    TryResult.TIMED_OUT: "ran out of time",
    TryResult.CANCELLED: "was cancelled",
    TryResult.INTERRUPTED: "was interrupted",
}
_WHEREABOUTS = {Obstacle.GONE: "is gone", Obstacle.OUT_OF_REACH: "is out of reach"}


class Printer:
    def __init__(
        self,
        client: Client,
        job_id: str,
        writers: WriterFactory,
        options: LogOptions,
        shown: Mapping[int, int] | None = None,
    ) -> None:
        """`shown` is for a lone task: how many bytes of each output have reached the user in another way."""
        self._shown = shown or {}
        self._client = client
        self._job_id = job_id
        self._writers = writers
        self._terminal = writers.terminal
        self._node_files = NodeFiles(client, writers, options, job_id)
        self._node_timeout = SECONDS_TO_WAIT_FOR_A_NODE if options.follow else 0
        self._away_since: float | None = None
        # By log and stream. An offset outlasts its writer, as a frame may come again.
        self._offsets: dict[tuple[int, str], int] = {}
        self._open: dict[tuple[int, str], OutputWriter] = {}
        # By task: the latest try that was announced.
        self._announced: dict[str, int] = {}
        self._has_losses = self._has_started = False
        # The most tries that any of the tasks has begun.
        self.tries = 0

    @property
    def has_losses(self) -> bool:
        return self._has_losses or self._node_files.has_losses

    @property
    def has_read(self) -> bool:
        return self._has_started or self._node_files.has_read

    def show(self, frame: Frame) -> Iterator[None]:
        """Yields now and then while it fetches what the frames left out."""
        match frame:
            case Output():
                yield from self._output(frame)
            case Closed():
                self._end_lines(frame.log)
            case Retried():
                self._announce(frame)
            case Unfinished():
                yield from self._complete(frame.source)
            case Absent():
                self._look_on_node(frame)
            case End():
                self._has_started |= frame.has_started
                self.tries = max(self.tries, frame.tries)

    def close(self) -> None:
        for log, _ in list(self._open):
            self._end_lines(log)
        self._node_files.close()

    def _output(self, frame: Output) -> Iterator[None]:
        source, key = frame.source, (frame.source.log, frame.stream)
        self._has_started = True
        if frame.is_first:
            self._offsets.setdefault(key, max(frame.offset, self._offset(source, frame.stream)))
        if self._offsets.setdefault(key, self._offset(source, frame.stream)) < frame.offset:
            yield from self._fetch(source, frame.stream, frame.offset)
        if frame.is_afresh and self._offsets[key] == frame.offset:
            self._writer(source, frame.stream).end_line()
        self._write(source, frame.stream, frame.offset, frame.data)
        if frame.is_last:
            self._end_lines(source.log)

    def _offset(self, source: Source, stream: str) -> int:
        return self._offsets.get((source.log, stream), self._shown.get(_DESCRIPTORS[stream], 0))

    def _write(self, source: Source, stream: str, offset: int, data: bytes) -> None:
        known = self._offset(source, stream)
        if fresh := data[max(known - offset, 0) :]:
            self._writer(source, stream).relay(_DESCRIPTORS[stream], fresh)
        self._offsets[source.log, stream] = max(known, offset + len(data))

    def _fetch(self, source: Source, stream: str, end: int) -> Iterator[None]:
        """The server does not keep the middle of a long stream, and passes it on from the machine."""
        while (offset := self._offsets[source.log, stream]) < end and self._writers.is_open(_DESCRIPTORS[stream]):
            for part in self._excerpt(source, stream, offset, min(end - offset, LARGEST_EXCERPT)):
                if part.obstacle is None and part.data:
                    self._write(source, stream, part.offset, part.data)
                else:
                    self._skip(source, stream, min(part.offset, end) if part.data else end, part.obstacle)
                yield

    def _skip(self, source: Source, stream: str, resumes: int, obstacle: Obstacle | None) -> None:
        from batchyard.model.protocol.log_shipping import CAP

        self._writer(source, stream).end_line()
        self._report_loss(
            f"{resumes - self._offset(source, stream):,} bytes of the {stream} of {_name(source)} are left out here. "
            f"The server keeps the first {CAP.head >> 20} MiB and the last {CAP.tail >> 20} MiB, and the whole copy "
            f"on node {source.node_id} {_WHEREABOUTS[obstacle or Obstacle.GONE]}."
        )
        self._offsets[source.log, stream] = resumes

    def _complete(self, source: Source) -> Iterator[None]:
        """The server could not store the end of this log, as on a full disk, but the machine may still have it."""
        obstacle = None
        for stream in _DESCRIPTORS:
            has_more = obstacle is None
            while has_more:
                offset = self._offset(source, stream)
                for part in logs.excerpt(self._client, self._job_id, source.log, stream, offset, LARGEST_EXCERPT):
                    obstacle = part.obstacle
                    if has_more := obstacle is None and bool(part.data):
                        self._write(source, stream, part.offset, part.data)
                        yield
        self._end_lines(source.log)
        if obstacle is not None:
            place = f"node {source.node_id} {_WHEREABOUTS[obstacle]}"
            self._report_loss(f"The end of the output of {_name(source)} has not reached the server, and {place}.")

    def _excerpt(self, source: Source, stream: str, offset: int, length: int) -> Iterator[Excerpt]:
        """Yields nothing, after a pause, if it is worth asking again."""
        for part in logs.excerpt(self._client, self._job_id, source.log, stream, offset, length):
            if part.obstacle is not Obstacle.OUT_OF_REACH:
                self._away_since = None
            else:
                self._away_since = self._away_since or time.monotonic()
                if time.monotonic() < self._away_since + self._node_timeout:
                    time.sleep(_PAUSE)
                    return
                # One machine that stays away must not cost this wait for each of its logs.
                self._node_timeout = 0
            yield part

    def _look_on_node(self, absent: Absent) -> None:
        if not absent.is_latest:
            self._report_loss(f"The server has no output of try {absent.number} of task {absent.task_id}.")
            return
        for source in sources.of_absent(self._client, self._job_id, absent):
            self._node_files.copy(source)

    def _announce(self, retried: Retried) -> None:
        task, last = retried.task_id, self._announced.get(retried.task_id, 1)
        if retried.number > last:
            self._announced[task] = retried.number
            for earlier in retried.earlier:
                if earlier.number >= last:
                    self._terminal.say(f"Try {earlier.number} of {task_name(task)} {_ending(earlier)}", "yellow")
            self._terminal.say(f"{task_name(task, capital=True)} started again (try {retried.number}).", "yellow")

    def _writer(self, source: Source, stream: str) -> OutputWriter:
        if (writer := self._open.get((source.log, stream))) is None:
            writer = self._writers.open(source.task_id, source.member, source.node_id, source.number)
            self._open[source.log, stream] = writer
        return writer

    def _end_lines(self, log: int) -> None:
        for stream in _DESCRIPTORS:
            if writer := self._open.pop((log, stream), None):
                writer.end_line()

    def _report_loss(self, message: str) -> None:
        self._has_losses = True
        self._terminal.say(message, "yellow")


def _name(source: Source) -> str:
    return " ".join(filter(None, ("task", source.task_id, source.member))) if source.task_id else f"the {source.step}"


def _ending(earlier: EarlierTry) -> str:
    words, failure = _ENDINGS[TryResult(earlier.result)], earlier.failure_info
    if failure is None or earlier.result != TryResult.FAILED:
        return f"{words}."
    if failure["code"] == "FailureExitCode" and not executions.detail(failure, "Member"):
        return f"{words}: {executions.cause({'failureInfo': failure, 'exitCode': earlier.exit_code})}"
    return "\n".join([f"{words}: {with_code(failure['message'], failure['code'])}", *quote_culprit(failure)])
