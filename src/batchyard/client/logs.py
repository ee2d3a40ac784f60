"""Reads a job's logs from the server. docs/reference/api.md describes the frames."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from batchyard.client.errors import UnreachableError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.logs import OBSTACLE_HEADER, OFFSET_HEADER, End, Excerpt, Frame, Obstacle

_DATA = b"data: "
_decoder: msgspec.json.Decoder[Frame] = msgspec.json.Decoder(Frame)


def read(client: Client, job_id: str, query: Mapping[str, str]) -> Iterator[Frame]:
    """One try of each task, log by log."""
    return _frames(client, _path(job_id), query)


def stream(client: Client, job_id: str, query: Mapping[str, str], after: int) -> Iterator[Frame]:
    """Every try, in the order of arrival."""
    return _frames(client, _path(job_id, "stream"), {**query, "after": str(after)})


def excerpt(client: Client, job_id: str, log: int, stream: str, offset: int, length: int) -> Iterator[Excerpt]:
    """In parts, as it arrives. One with an obstacle or without data comes alone.

    A reply that breaks off just ends early, perhaps before any part, and the caller asks for the rest.
    """
    query = {"log": str(log), "stream": stream, "offset": str(offset), "length": str(length)}
    with client.stream(_path(job_id, "excerpt"), query) as reply, suppress(UnreachableError):
        offset, chunks = int(reply.headers[OFFSET_HEADER]), reply.iter_bytes()
        obstacle = Obstacle(reply.headers[OBSTACLE_HEADER]) if OBSTACLE_HEADER in reply.headers else None
        yield (part := Excerpt(offset=offset, data=next(chunks, b""), obstacle=obstacle))
        for data in () if obstacle else chunks:
            yield (part := Excerpt(offset=part.offset + len(part.data), data=data))


def _path(job_id: str, *rest: str) -> str:
    return OWN_ROUTES + route("jobs", job_id, "logs", *rest)


def _frames(client: Client, path: str, query: Mapping[str, str]) -> Iterator[Frame]:
    """Raises UnreachableError unless the last frame is an End."""
    with client.stream(path, query) as response:
        for line in response.iter_lines():
            if line.startswith(_DATA):
                yield (frame := _decoder.decode(line[len(_DATA) :]))
                if isinstance(frame, End):
                    return
    raise UnreachableError(f"the server at {client.credentials.endpoint} broke off its reply")
