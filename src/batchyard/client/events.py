"""Follows the server's streams, through broken connections and restarts."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import msgspec

from batchyard.client.errors import ClientError, is_outage
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.events import DELETED, Event, Progress

_PAUSE = 0.2


class ServerSentEvent(NamedTuple):
    id: bytes
    data: bytes


def events(
    client: Client,
    *,
    after: int | None = None,
    job: str | None = None,
    kinds: Collection[str] = (),
    timeout: float = 120,
) -> Iterator[Event]:
    """Each connection begins with the kind `ready`. After a `reset`, events were missed."""

    def connect() -> Iterator[ServerSentEvent]:
        query = {"after": "" if after is None else str(after), "job": job or "", "kinds": ",".join(kinds)}
        return server_sent(client, f"{OWN_ROUTES}/events", {name: value for name, value in query.items() if value})

    for message in _reconnecting(connect, timeout):
        # An id without data moves the client past the events that it did not ask for.
        after = int(message.id)
        if message.data:
            yield msgspec.json.decode(message.data, type=Event)


def progress(client: Client, job_id: str, *, timeout: float = 120) -> Iterator[Progress]:
    """At once, and then at each change, until the job is deleted."""
    path = OWN_ROUTES + route("jobs", job_id, "progress")
    for message in _reconnecting(lambda: server_sent(client, path), timeout):
        yield (latest := msgspec.json.decode(message.data, type=Progress))
        if latest.state == DELETED:
            return


def server_sent(client: Client, path: str, query: Mapping[str, str] | None = None) -> Iterator[ServerSentEvent]:
    """The messages of one connection. The server gives each field one line, and a comment has no name."""
    with client.stream(path, query) as reply:
        fields: dict[bytes, bytes] = {}
        for line in reply.iter_lines():
            name, _, value = line.partition(b": ")
            if name:
                fields[name] = value
            elif fields and not line:
                yield ServerSentEvent(fields.get(b"id", b""), fields.get(b"data", b""))
                fields = {}


def _reconnecting(connect: Callable[[], Iterator[ServerSentEvent]], timeout: float) -> Iterator[ServerSentEvent]:
    """Gives up once the server has been away for `timeout` seconds."""
    deadline = None
    while True:
        try:
            for message in connect():
                deadline = None
                yield message
        except ClientError as error:
            deadline = deadline or time.monotonic() + timeout
            if time.monotonic() >= deadline or not is_outage(error):
                raise
        time.sleep(_PAUSE)
