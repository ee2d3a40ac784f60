"""Follows a job by the server's streams, so that the cost does not depend on how many tasks it has."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, Self

from batchyard.cli.run.task_output import Output
from batchyard.cli.streams import TASK_FIELDS
from batchyard.client import events
from batchyard.client.errors import ClientError, ignoring
from batchyard.client.http import Client, route
from batchyard.model.events import DELETED, Event, EventKind, Progress
from batchyard.model.records import JobState, TaskState

_MOST_RUNNING_TASKS_PER_POLL = 16
_SECONDS_BEFORE_RECONNECTING = 0.3
_ENDS = (JobState.COMPLETED, DELETED)


def present_position(client: Client) -> int:
    """Where to follow a job from that is about to be added."""
    stream: Any = events.events(client)
    with closing(stream):
        first: Event = next(stream)
    return first.number


class Follower:
    """Two threads only read the streams. All else happens in the calling thread, which alone gets signals."""

    def __init__(self, client: Client, job_id: str, after: int, output: Output, plain_pool: str | None) -> None:
        """`plain_pool` is the job's pool, if no task has members or retries. An event then tells all about a task."""
        self.progress = Progress(state=JobState.ACTIVE)
        self.has_ended = False
        self._client = client
        self._job_id = job_id
        self._after = after
        self._output = output
        self._plain_pool = plain_pool
        # None stands for a gap, or for a stream that broke.
        self._news: queue.SimpleQueue[Event | Progress | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        # By task, least recently read first: whether it was running at the last poll already.
        self._running: dict[str, bool] = {}
        self._completed: deque[Event] = deque()
        self._shown: set[str] = set()

    def __enter__(self) -> Self:
        for read in (self._read_events, self._read_progress):
            threading.Thread(target=self._keep_reading, args=(read,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def wait(self, seconds: float) -> None:
        """Until there is news, at the longest."""
        with suppress(queue.Empty):
            self._take(self._news.get(timeout=seconds))

    def poll(self) -> Iterator[None]:
        """Copy the output that is new. Yields after each step, so that the caller can attend to other things."""
        self._take_all()
        while self._completed:
            if task := self._completed_task(self._completed.popleft()):
                yield from self._output.finish(task)
            self._take_all()
        # A task is left alone at the first poll, as a short one is then read only once.
        due = list(islice((name for name, is_old in self._running.items() if is_old), _MOST_RUNNING_TASKS_PER_POLL))
        for name in due:
            del self._running[name]
        self._running = dict.fromkeys([*self._running, *due], True)
        for name in due:
            if (task := self._fetch(name)) and task["state"] == TaskState.RUNNING:
                yield from self._output.copy_running(task)

    def _keep_reading(self, read: Callable[[Client], None]) -> None:
        with Client(self._client.credentials) as client:
            while not self._closed.is_set():
                with suppress(ClientError):
                    read(client)
                    return
                self._news.put(None)
                self._closed.wait(_SECONDS_BEFORE_RECONNECTING)

    def _read_events(self, client: Client) -> None:
        kinds = (EventKind.TASK, EventKind.JOB)
        for event in events.events(client, after=self._after, job=self._job_id, kinds=kinds, patience=0):
            self._after = event.number
            self._news.put(event)
            if event.kind is EventKind.JOB and event.state in _ENDS:
                return

    def _read_progress(self, client: Client) -> None:
        for progress in events.progress(client, self._job_id, patience=0):
            self._news.put(progress)
            if progress.state in _ENDS:
                return

    def _take_all(self) -> None:
        while not self._news.empty():
            self._take(self._news.get())

    def _take(self, news: Event | Progress | None) -> None:
        if isinstance(news, Progress):
            self.progress = news
        elif news is None or (news.kind is EventKind.JOB and news.state == DELETED):
            # The patient client waits for a server that is away, and is refused if the job is gone.
            self._job_state()
            self.has_ended |= news is not None
        elif news.kind is EventKind.RESET:
            self._catch_up()
        elif news.kind is EventKind.JOB:
            self.has_ended |= news.state == JobState.COMPLETED
        elif news.kind is EventKind.TASK:
            self._take_task(news)

    def _take_task(self, event: Event) -> None:
        if event.state == TaskState.RUNNING:
            self._running.setdefault(event.id, False)
            return
        self._running.pop(event.id, None)
        if event.state != TaskState.COMPLETED:
            self._shown.discard(event.id)
        elif event.id not in self._shown:
            self._shown.add(event.id)
            self._completed.append(event)

    def _catch_up(self) -> None:
        """The history has moved on without us, which alone takes a listing."""
        # The job's state is read first, so that the listing comes after its last task.
        self.has_ended |= self._job_state() == JobState.COMPLETED
        query = {"$filter": "state ne 'active'", "$select": "id,state"}
        for task in self._client.items(route("jobs", self._job_id, "tasks"), query):
            self._take_task(Event(number=0, kind=EventKind.TASK, id=task["id"], state=task["state"]))

    def _job_state(self) -> str:
        state: str = self._client.get(route("jobs", self._job_id), {"$select": "state"})["state"]
        return state

    def _completed_task(self, event: Event) -> dict[str, Any] | None:
        if self._plain_pool is None or event.exit_code is None or self._output.is_following(event.id):
            return self._fetch(event.id)
        return {
            "id": event.id,
            "executionInfo": {"exitCode": event.exit_code, "retryCount": 0, "requeueCount": 0},
            "nodeInfo": event.node_id and {"poolId": self._plain_pool, "nodeId": event.node_id},
        }

    def _fetch(self, task_id: str) -> dict[str, Any] | None:
        path = route("jobs", self._job_id, "tasks", task_id)
        with ignoring("TaskNotFound"):
            return dict(self._client.get(path, {"$select": TASK_FIELDS}))
        return None
