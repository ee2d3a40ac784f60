"""Follows a job's output for `run`, `attach` and `logs`, at a cost that does not depend on how many tasks it has."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Self, TypeAlias

from batchyard.cli.follow.printer import Printer
from batchyard.cli.signals import unmasking_signals
from batchyard.client import events, logs
from batchyard.client.errors import ClientError, UnreachableError
from batchyard.client.http import Client, route
from batchyard.model.replies.events import DELETED, Progress
from batchyard.model.replies.logs import Absent, End, Frame, Position, Unfinished
from batchyard.model.replies.states import JobState

# None stands for a stream that broke.
_Update: TypeAlias = Frame | Progress | None

_SECONDS_BEFORE_RECONNECTING = 0.3
# When these wait for a slow terminal, the server stops sending.
_MOST_FRAMES_HELD = 128
_MOST_BREAKS = 20
_ENDS = (JobState.COMPLETED, DELETED)


class Follower:
    """Threads only read the streams. All else happens in the calling thread, which alone gets signals.

    The methods that copy output yield after each step, so that the caller can attend to other things.
    """

    def __init__(
        self,
        client: Client,
        job_id: str,
        printer: Printer,
        query: Mapping[str, str] | None = None,
        *,
        ends_with_job: bool = True,
    ) -> None:
        """`query` chooses the logs. Without `ends_with_job`, the caller says when it is over, with `finish`."""
        self.progress = Progress(state=JobState.ACTIVE)
        self.has_ended = False
        self._client = client
        self._job_id = job_id
        self._printer = printer
        self._query = dict(query or {})
        self._streams = [self._frames, self._progress] if ends_with_job else [self._frames]
        # Up to where output has been printed, and up to where it has been received.
        self._printed = self._received = 0
        self._updates: queue.Queue[_Update] = queue.Queue(_MOST_FRAMES_HELD)
        self._held: list[_Update] = []
        # No Event, whose lock a signal could leave taken just before `__exit__` needs it.
        self._is_closed = False

    def __enter__(self) -> Self:
        with unmasking_signals():
            for stream in self._streams:
                threading.Thread(target=self._keep_reading, args=(stream,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True

    def begin_with_latest(self, tail: int | None) -> Iterator[None]:
        """Call before entering, to copy each task's latest try or its last lines, and to pass over what came before."""
        query = self._query | ({} if tail is None else {"tail": str(tail)})
        for frame in self._whole_reply(lambda: logs.read(self._client, self._job_id, query)):
            # What is missing now may yet arrive, unless it is from before logs were kept.
            if not isinstance(frame, Unfinished | Absent) or (isinstance(frame, Absent) and frame.number == 0):
                yield from self._print(frame)
        self._received = self._printed

    def wait(self, seconds: float) -> None:
        """Until there is an update, at the longest."""
        with suppress(queue.Empty), unmasking_signals():
            self._held.append(self._updates.get(timeout=seconds))

    def poll(self) -> Iterator[None]:
        """Copy the output that has arrived, and all the rest if the job has ended."""
        arrived, self._held = self._held + [self._updates.get() for _ in range(self._updates.qsize())], []
        for update in arrived:
            if isinstance(update, Progress):
                self.progress = update
            elif update is None:
                self._await_server()
            else:
                yield from self._print(update)
        if self.progress.state in _ENDS:
            yield from self.finish()

    def finish(self) -> Iterator[None]:
        """Copy all that has been written so far, and say what of it is missing."""
        self._is_closed = True
        query = self._query | {"patient": "true"}
        for frame in self._whole_reply(lambda: logs.stream(self._client, self._job_id, query, self._printed)):
            yield from self._print(frame)
        self.has_ended = True

    def _print(self, frame: Frame) -> Iterator[None]:
        yield from self._printer.show(frame)
        if isinstance(frame, Position | End):
            self._printed = frame.after
        yield

    def _whole_reply(self, ask: Callable[[], Iterator[Frame]]) -> Iterator[Frame]:
        """Asks again if it is cut short. The printer passes over what comes twice."""
        for breaks in count():
            try:
                yield from ask()
                return
            except UnreachableError:
                if breaks == _MOST_BREAKS:
                    raise
                time.sleep(_SECONDS_BEFORE_RECONNECTING)
                self._await_server()

    def _await_server(self) -> None:
        """The reconnecting client waits for a server that is away, and is refused if the job is gone."""
        self._client.get(route("jobs", self._job_id), {"$select": "id"})

    def _keep_reading(self, stream: Callable[[Client], Iterator[_Update]]) -> None:
        while not self._is_closed:
            # The server may have come back at another address, which the reconnecting client finds.
            with suppress(ClientError), Client(self._client.credentials) as client:
                if not all(map(self._enqueue, stream(client))):
                    return
            self._enqueue(None)
            time.sleep(_SECONDS_BEFORE_RECONNECTING)

    def _enqueue(self, update: _Update) -> bool:
        """False if nobody listens any more."""
        while not self._is_closed:
            with suppress(queue.Full):
                self._updates.put(update, timeout=1)
                return True
        return False

    def _frames(self, client: Client) -> Iterator[_Update]:
        for frame in logs.stream(client, self._job_id, self._query | {"follow": "true"}, self._received):
            yield frame
            if isinstance(frame, Position):
                self._received = frame.after

    def _progress(self, client: Client) -> Iterator[_Update]:
        return events.progress(client, self._job_id, timeout=0)
