"""The handlers. Frames go out as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial

import msgspec
from starlette.responses import Response, StreamingResponse

from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import KEEP_ALIVE, event_stream
from batchyard.api.native.logs.frames import FrameReader
from batchyard.api.native.logs.selection import LogSelection, number
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import LARGEST_READ
from batchyard.model.replies.logs import (
    LARGEST_EXCERPT,
    OBSTACLE_HEADER,
    OFFSET_HEADER,
    STREAM_NAMES,
    Excerpt,
    Frame,
    Obstacle,
)
from batchyard.store.queries import log_queries

_STREAMS = {name: stream for stream, name in STREAM_NAMES.items()}
_BYTES = "application/octet-stream"
_encoder = msgspec.json.Encoder()


async def read_logs(request: ApiRequest) -> Response:
    frames = FrameReader(request, LogSelection.of(request), patient=request.flag("patient"))
    return event_stream(_encoded(frames.by_log(number(request, "tail"))))


async def stream_logs(request: ApiRequest) -> Response:
    frames = FrameReader(request, LogSelection.of(request), patient=request.flag("patient"))
    after = number(request, "after") or 0
    return event_stream(_encoded(frames.follow(after) if request.flag("follow") else frames.finish(after)))


async def get_excerpt(request: ApiRequest) -> Response:
    for name in ("log", "stream"):
        if name not in request.options:
            raise BatchError("MissingRequiredQueryParameter", f"Add {name}.", {"QueryParameterName": name})
    if (stream := _STREAMS.get(request.options["stream"])) is None:
        raise request.bad_option("stream", "expected stdout or stderr")
    key, offset = number(request, "log") or 0, number(request, "offset") or 0
    length = min(number(request, "length", least=1) or LARGEST_EXCERPT, LARGEST_EXCERPT)
    job = request.read(lambda view: view.job(request.segment("job")))
    if (log := request.service.logs.look(partial(log_queries.log_by_key, job=job.key, key=key))) is None:
        return Response(headers=_headers(Excerpt(offset=offset, obstacle=Obstacle.GONE)), media_type=_BYTES)
    read = partial(request.service.logs.read, log, stream)
    first = await read(offset, min(length, LARGEST_READ))
    return StreamingResponse(_unbroken(first, offset + length, read), headers=_headers(first), media_type=_BYTES)


def _headers(excerpt: Excerpt) -> dict[str, str]:
    headers = {OFFSET_HEADER: str(excerpt.offset), "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return headers | ({OBSTACLE_HEADER: excerpt.obstacle.value} if excerpt.obstacle else {})


async def _unbroken(part: Excerpt, end: int, read: Callable[[int, int], Awaitable[Excerpt]]) -> AsyncIterator[bytes]:
    """It stops short at an obstacle, which the client meets with its next request."""
    while part.data:
        yield part.data
        if (offset := part.offset + len(part.data)) >= end:
            return
        if (part := await read(offset, min(end - offset, LARGEST_READ))).obstacle:
            return


async def _encoded(batches: AsyncGenerator[list[Frame], None]) -> AsyncIterator[bytes]:
    async with aclosing(batches):
        async for frames in batches:
            yield b"".join(b"data: %s\n\n" % _encoder.encode(frame) for frame in frames) or KEEP_ALIVE
            # Small logs are read without waiting for anything, and the scheduler shares this loop.
            await asyncio.sleep(0)
