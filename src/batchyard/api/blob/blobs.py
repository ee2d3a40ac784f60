"""Operations on a blob that exists: reading it, changing what is said about it, and deleting it."""

import hashlib
import os
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from typing import BinaryIO

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from batchyard.api.blob.conditions import Conditions
from batchyard.api.blob.errors import BlobError, bad_header, unserved_header
from batchyard.api.blob.properties import content_fields, copy_headers, metadata_headers, read_metadata, read_properties
from batchyard.api.blob.replies import reply, version_headers
from batchyard.api.blob.request import BlobRequest
from batchyard.model.times import format_http_date
from batchyard.storage.records import Blob, Properties

# How much of a blob is held in memory at a time.
CHUNK = 1024 * 1024
LARGEST_MD5_RANGE = 4 * 1024 * 1024

_RANGE = re.compile(r"bytes=([0-9]{1,19})?-([0-9]{1,19})?")
_STATE = {
    "Accept-Ranges": "bytes",
    "x-ms-blob-type": "BlockBlob",
    "x-ms-lease-status": "unlocked",
    "x-ms-lease-state": "available",
    "x-ms-server-encrypted": "false",
}


async def get_blob(request: BlobRequest) -> Response:
    conditions = Conditions.of(request)
    range_header = "x-ms-range" if "x-ms-range" in request.headers else "range"
    wants_md5 = request.headers.get("x-ms-range-get-content-md5", "").lower() == "true"

    def answer() -> Response:
        blob, file = request.blobs.open(request.container, request.blob)
        with ExitStack() as held:
            held.enter_context(file)
            if not conditions.needs_sending(blob):
                return _not_modified(blob)
            headers = _headers(request, blob)
            # Browsers and curl resume with If-Range, and must not get a part of a newer blob.
            is_current = request.headers.get("if-range", blob.etag) in (blob.etag, headers["Last-Modified"])
            is_part = is_current and range_header in request.headers
            start, end = byte_range(request, range_header, blob.size) if is_part else (0, blob.size)
            if wants_md5 and not (is_part and end - start <= LARGEST_MD5_RANGE):
                raise bad_header("x-ms-range-get-content-md5", f"it needs a range of at most {LARGEST_MD5_RANGE} bytes")
            headers["content-length"] = str(end - start)
            if is_part:
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{blob.size}"
                headers["x-ms-blob-content-md5"] = headers.pop("Content-MD5")
            status = 206 if is_part else 200
            if end - start > CHUNK and not wants_md5:
                return _Closing(reply(status, headers, chunks(file, start, end)), held.pop_all())
            content = _read(file, start, end - start)
            if wants_md5:
                headers["Content-MD5"] = b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
            return reply(status, headers, content)

    return await run_in_threadpool(answer)


async def get_properties(request: BlobRequest) -> Response:
    blob = await run_in_threadpool(request.blobs.get, request.container, request.blob)
    if not Conditions.of(request).needs_sending(blob):
        return _not_modified(blob)
    tier = {"x-ms-access-tier": "Hot", "x-ms-access-tier-inferred": "true"}
    return reply(200, _headers(request, blob) | tier | {"content-length": str(blob.size)})


async def get_metadata(request: BlobRequest) -> Response:
    blob = await run_in_threadpool(request.blobs.get, request.container, request.blob)
    if not Conditions.of(request).needs_sending(blob):
        return _not_modified(blob)
    return reply(200, version_headers(blob) | metadata_headers(blob.properties.metadata))


async def set_metadata(request: BlobRequest) -> Response:
    metadata = read_metadata(request)
    return await _update(request, lambda old: replace(old, metadata=metadata))


async def set_properties(request: BlobRequest) -> Response:
    properties = read_properties(request)
    return await _update(request, lambda old: replace(properties, metadata=old.metadata))


async def delete_blob(request: BlobRequest) -> Response:
    if request.headers.get("x-ms-delete-snapshots", "include").lower() != "include":
        raise unserved_header("x-ms-delete-snapshots", "snapshots")
    check = Conditions.of(request).check_write
    await run_in_threadpool(request.blobs.delete, request.container, request.blob, check)
    return reply(202, {"x-ms-delete-type-permanent": "true"})


def byte_range(request: BlobRequest, header: str, size: int) -> tuple[int, int]:
    """The first byte, and the one after the last."""
    match = _RANGE.fullmatch(request.headers[header])
    first, last = match.groups() if match else (None, None)
    if not (first or last) or (first and last and int(last) < int(first)):
        raise bad_header(header, "expected bytes=FIRST-LAST, bytes=FIRST- or bytes=-COUNT")
    start = int(first) if first else max(size - int(last or 0), 0)
    if start >= size:
        error = BlobError("InvalidRange", f"The blob has {size} bytes.")
        error.headers["Content-Range"] = f"bytes */{size}"
        raise error
    return start, min(int(last) + 1, size) if first and last else size


async def chunks(file: BinaryIO, start: int, end: int) -> AsyncIterator[bytes]:
    for offset in range(start, end, CHUNK):
        yield await run_in_threadpool(_read, file, offset, min(CHUNK, end - offset))


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    content = os.pread(file.fileno(), count, offset)
    if len(content) < count:
        raise BlobError("ConditionNotMet", "A task cut the blob short while it was being read.")
    return content


class _Closing(Response):
    def __init__(self, response: Response, held: ExitStack) -> None:
        self._response, self._held = response, held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._response(scope, receive, send)
        finally:
            # Closing a file that has been deleted frees its blocks, which takes time.
            await run_in_threadpool(self._held.close)


async def _update(request: BlobRequest, change: Callable[[Properties], Properties]) -> Response:
    check = Conditions.of(request).check_write
    blob = await run_in_threadpool(request.blobs.update, request.container, request.blob, change, check)
    return reply(200, version_headers(blob))


def _headers(request: BlobRequest, blob: Blob) -> dict[str, str]:
    return {
        **version_headers(blob),
        **content_fields(blob.properties),
        **{name: value.encode().decode("latin-1") for name, value in request.grant.reply_headers.items()},
        **metadata_headers(blob.properties.metadata),
        **copy_headers(blob),
        **_STATE,
        "x-ms-creation-time": format_http_date(blob.created),
    }


def _not_modified(blob: Blob) -> Response:
    return reply(304, version_headers(blob) | {"x-ms-error-code": "ConditionNotMet"})
