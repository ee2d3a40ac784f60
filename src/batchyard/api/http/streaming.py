"""Bodies of any size: uploads, files and server-sent events.

The disk is used from Starlette's threads. Those of asyncio are few, and the database's readers need them.
"""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError
from batchyard.model.times import format_http_date
from batchyard.storage.disk import Draft

# What a stream of server-sent events sends when it has been silent for so long.
KEEP_ALIVE = b": still here\n\n"
KEEP_ALIVE_SECONDS = 10

_CHUNK = 1024 * 1024
_RANGE = re.compile(r"bytes=([0-9]{1,19})?-([0-9]{1,19})?")


@asynccontextmanager
async def received(request: ApiRequest, most_bytes: int | None = None) -> AsyncIterator[Draft]:
    """The whole body in a file, which is discarded unless it is moved."""
    _check_size(int(request.headers.get("content-length", 0)), most_bytes)
    draft = await run_in_threadpool(request.storage.inbox.begin)
    try:
        pending, size = bytearray(), 0
        async for chunk in request.http.stream():
            _check_size(size := size + len(chunk), most_bytes)
            pending += chunk
            if len(pending) >= _CHUNK:
                await run_in_threadpool(draft.write, pending)
                pending = bytearray()
        await run_in_threadpool(draft.write, pending)
        yield draft
    finally:
        await run_in_threadpool(draft.close)


def _check_size(size: int, most_bytes: int | None) -> None:
    if most_bytes is not None and size > most_bytes:
        raise BatchError("RequestBodyTooLarge", f"The limit is {most_bytes} bytes.")


def event_stream(frames: AsyncIterator[bytes]) -> Response:
    # The second header keeps nginx from gathering the frames.
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(frames, media_type="text/event-stream", headers=headers)


def byte_range(request: ApiRequest, header: str, size: int) -> tuple[int, int]:
    """The first byte to send, and the one after the last."""
    if header not in request.headers:
        return 0, size
    match = _RANGE.fullmatch(request.headers[header])
    first, last = match.groups() if match else (None, None)
    if not (first or last) or (first and last and int(last) < int(first)):
        raise request.bad_header(header, "expected bytes=FIRST-LAST, bytes=FIRST- or bytes=-COUNT")
    start = int(first) if first else max(size - int(last or 0), 0)
    if start >= size:
        raise BatchError("InvalidRange", f"The file has {size} bytes.")
    return start, min(int(last) + 1, size) if first and last else size


class OpenFileResponse(Response):
    """Sends an open file and closes it. So a file that is replaced meanwhile still goes out whole, as it was."""

    def __init__(self, request: ApiRequest, file: BinaryIO) -> None:
        self._request = request
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = self._reply(await run_in_threadpool(os.fstat, self._file.fileno()))
            await reply(scope, receive, send)
        finally:
            # Closing a file that has been deleted frees its blocks, which takes time.
            await run_in_threadpool(self._file.close)

    def _reply(self, status: os.stat_result) -> Response:
        size, tag = status.st_size, f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Length": str(size),
            "Content-Type": "application/octet-stream",
            "ETag": tag,
            "Last-Modified": format_http_date(status.st_mtime_ns // 100),
        }
        if self._request.method == "HEAD":
            return Response(headers=headers)
        if "range" not in self._request.headers or self._request.headers.get("if-range", tag) != tag:
            return StreamingResponse(self._chunks(0, size), headers=headers)
        start, end = byte_range(self._request, "range", size)
        headers |= {"Content-Length": str(end - start), "Content-Range": f"bytes {start}-{end - 1}/{size}"}
        return StreamingResponse(self._chunks(start, end), 206, headers)

    async def _chunks(self, start: int, end: int) -> AsyncIterator[bytes]:
        for offset in range(start, end, _CHUNK):
            yield await run_in_threadpool(os.pread, self._file.fileno(), min(_CHUNK, end - offset), offset)
