"""Follows the server's streams, through broken connections and restarts."""

import time
from collections.abc import Callable, Collection, Iterator

import msgspec

from batchyard.client.errors import ClientError, is_outage
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.events import DELETED, Event, Progress

_PAUSE = 0.2


def events(
    client: Client,
    *,
    after: int | None = None,
    job: str | None = None,
    kinds: Collection[str] = (),
    timeout: float = 120,
) -> Iterator[Event]:
    """Each connection begins with the kind `ready`. After a `reset`, events were missed."""

    def connect() -> Iterator[bytes]:
        query = {"after": "" if after is None else str(after), "job": job or "", "kinds": ",".join(kinds)}
        return client.lines(f"{OWN_ROUTES}/events", {name: value for name, value in query.items() if value})

    number = None
    for line in _without_end(connect, timeout):
        if line.startswith(b"id: "):
            number = int(line[4:])
        elif line.startswith(b"data: "):
            event = msgspec.json.decode(line[6:], type=Event)
            after = event.number
            yield event
        elif not line and number is not None:
            # Only a frame that has arrived whole counts as seen.
            after, number = number, None


def progress(client: Client, job_id: str, *, timeout: float = 120) -> Iterator[Progress]:
    """At once, and then at each change, until the job is deleted."""
    path = OWN_ROUTES + route("jobs", job_id, "progress")
    for line in _without_end(lambda: client.lines(path), timeout):
        if line.startswith(b"data: "):
            yield (latest := msgspec.json.decode(line[6:], type=Progress))
            if latest.state == DELETED:
                return


def _without_end(connect: Callable[[], Iterator[bytes]], timeout: float) -> Iterator[bytes]:
    deadline = None
    while True:
        try:
            for line in connect():
                deadline = None
                yield line
        except ClientError as error:
            deadline = deadline or time.monotonic() + timeout
            if time.monotonic() >= deadline or not is_outage(error):
                raise
        time.sleep(_PAUSE)
