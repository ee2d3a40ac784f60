"""The handlers. Frames go out as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial

import msgspec
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import Call
from batchyard.api.native.events import event_stream
from batchyard.api.native.logs.frames import Frames
from batchyard.api.native.logs.selection import Selection, number
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import LARGEST_READ
from batchyard.model.replies.logs import STREAM_NAMES, Excerpt, Frame, Obstacle
from batchyard.store.queries import log_queries

_STREAMS = {name: stream for stream, name in STREAM_NAMES.items()}
_encoder = msgspec.json.Encoder()


async def read_logs(call: Call) -> Response:
    frames = Frames(call, Selection.of(call), patient=call.flag("patient"))
    return event_stream(_encoded(frames.by_log(number(call, "tail"))))


async def stream_logs(call: Call) -> Response:
    frames, after = Frames(call, Selection.of(call), patient=call.flag("patient")), number(call, "after") or 0
    return event_stream(_encoded(frames.follow(after) if call.flag("follow") else frames.finish(after)))


async def get_excerpt(call: Call) -> Response:
    for name in ("log", "stream"):
        if name not in call.options:
            raise BatchError("MissingRequiredQueryParameter", f"Add {name}.", {"QueryParameterName": name})
    if (stream := _STREAMS.get(call.options["stream"])) is None:
        raise call.bad_option("stream", "expected stdout or stderr")
    key, offset = number(call, "log") or 0, number(call, "offset") or 0
    length = min(number(call, "length", least=1) or LARGEST_READ, LARGEST_READ)
    job = call.read(lambda view: view.job(call.segment("job")))
    if (log := call.service.logs.look(partial(log_queries.log_by_key, job=job.key, key=key))) is None:
        return json_reply(Excerpt(offset=offset, obstacle=Obstacle.GONE))
    return json_reply(await call.service.logs.read(log, stream, offset, length))


async def _encoded(batches: AsyncGenerator[list[Frame], None]) -> AsyncIterator[bytes]:
    async with aclosing(batches):
        async for frames in batches:
            yield b"".join(b"data: %s\n\n" % _encoder.encode(frame) for frame in frames) or b": still here\n\n"
            # Small logs are read without waiting for anything, and the scheduler shares this loop.
            await asyncio.sleep(0)
