"""Reads a job's logs from the server. docs/reference/api.md describes the frames."""

from collections.abc import Iterator, Mapping

import msgspec

from batchyard.client.errors import UnreachableError
from batchyard.client.events import server_sent
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.logs import End, Excerpt, Frame

_decoder: msgspec.json.Decoder[Frame] = msgspec.json.Decoder(Frame)


def read(client: Client, job_id: str, query: Mapping[str, str]) -> Iterator[Frame]:
    """One try of each task, log by log."""
    return _frames(client, _path(job_id), query)


def stream(client: Client, job_id: str, query: Mapping[str, str], after: int) -> Iterator[Frame]:
    """Every try, in the order of arrival."""
    return _frames(client, _path(job_id, "stream"), {**query, "after": str(after)})


def excerpt(client: Client, job_id: str, log: int, stream: str, offset: int, length: int) -> Excerpt:
    query = {"log": str(log), "stream": stream, "offset": str(offset), "length": str(length)}
    return msgspec.json.decode(client.request("GET", _path(job_id, "excerpt"), query=query).content, type=Excerpt)


def _path(job_id: str, *rest: str) -> str:
    return OWN_ROUTES + route("jobs", job_id, "logs", *rest)


def _frames(client: Client, path: str, query: Mapping[str, str]) -> Iterator[Frame]:
    """Raises UnreachableError unless the last frame is an End."""
    for message in server_sent(client, path, query):
        if message.data:
            yield (frame := _decoder.decode(message.data))
            if isinstance(frame, End):
                return
    raise UnreachableError(f"the server at {client.credentials.endpoint} broke off its reply")
