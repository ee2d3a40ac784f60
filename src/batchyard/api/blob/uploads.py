"""Operations that give a blob its content: from the request's body, from blocks, or from another blob."""

import hashlib
import uuid
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.blob import sources
from batchyard.api.blob.blobs import CHUNK, byte_range, chunks
from batchyard.api.blob.conditions import replacing
from batchyard.api.blob.errors import BlobError, bad_header, bad_option, unserved_header
from batchyard.api.blob.properties import read_md5, read_metadata, read_properties
from batchyard.api.blob.replies import reply, version_headers
from batchyard.api.blob.request import BlobRequest
from batchyard.api.blob.xml import parse_block_list
from batchyard.storage.disk import Draft
from batchyard.storage.records import Blob, BlockSource, Properties

# It holds the longest list, with the longest ids.
LARGEST_BLOCK_LIST = 8 * 1024 * 1024
LONGEST_BLOCK_ID = 64

_OTHER_TYPES = {"AppendBlob": "append blobs", "PageBlob": "page blobs"}

T = TypeVar("T")


async def put_blob(request: BlobRequest) -> Response:
    kind = request.headers.get("x-ms-blob-type")
    if kind in _OTHER_TYPES:
        raise unserved_header("x-ms-blob-type", _OTHER_TYPES[kind])
    if kind not in ("BlockBlob", None):
        raise bad_header("x-ms-blob-type", "expected BlockBlob")
    if sources.HEADER in request.headers:
        return await (_copy_blob(request) if kind is None else _put_blob_from_url(request))
    if kind is None:
        raise BlobError("MissingRequiredHeader", "Add x-ms-blob-type.", {"HeaderName": "x-ms-blob-type"})
    return await _put(request, request.http.stream(), read_properties(request, body_is_blob=True), "content-md5")


async def put_block(request: BlobRequest) -> Response:
    block_id = _block_id(request)

    async def store(content: AsyncIterator[bytes], md5_header: str) -> Response:
        checksum = _Checksum(read_md5(request, md5_header))

        def keep(draft: Draft) -> None:
            request.blobs.put_block(request.container, request.blob, block_id, draft)

        await _receive(request, content, checksum if checksum.claims else None, keep)
        return reply(201, {"Content-MD5": checksum.value if checksum.claims else ""})

    if sources.HEADER not in request.headers:
        return await store(request.http.stream(), "content-md5")
    async with sources.opened(request) as (source, file):
        is_part = "x-ms-source-range" in request.headers
        start, end = byte_range(request, "x-ms-source-range", source.size) if is_part else (0, source.size)
        return await store(chunks(file, start, end), "x-ms-source-content-md5")


async def put_block_list(request: BlobRequest) -> Response:
    properties, check = read_properties(request), replacing(request)
    checksum, content = _Checksum(read_md5(request, "content-md5")), bytearray()
    _check_list_size(int(request.headers.get("content-length", 0)))
    async for chunk in request.http.stream():
        content += chunk
        _check_list_size(len(content))

    def commit() -> Blob:
        checksum.update(content)
        checksum.verify()
        blocks = [(BlockSource(source), block_id) for source, block_id in parse_block_list(bytes(content))]
        return request.blobs.commit_blocks(request.container, request.blob, blocks, properties, check)

    return reply(201, version_headers(await run_in_threadpool(commit)) | {"Content-MD5": checksum.value})


async def _put(
    request: BlobRequest, content: AsyncIterator[bytes], properties: Properties, md5_header: str
) -> Response:
    checksum, check = _Checksum(read_md5(request, md5_header), properties.content_md5), replacing(request)

    def keep(draft: Draft) -> Blob:
        described = replace(properties, content_md5=checksum.value)
        return request.blobs.put(request.container, request.blob, draft, described, check)

    blob = await _receive(request, content, checksum, keep)
    return reply(201, version_headers(blob) | {"Content-MD5": checksum.value})


async def _put_blob_from_url(request: BlobRequest) -> Response:
    properties = read_properties(request)
    async with sources.opened(request) as (source, file):
        if request.headers.get("x-ms-copy-source-blob-properties", "true").lower() == "true":
            fields = ("content_type", "content_encoding", "content_language", "content_disposition", "cache_control")
            unset = (field for field in fields if not getattr(properties, field))
            properties = replace(properties, **{field: getattr(source.properties, field) for field in unset})
        return await _put(request, chunks(file, 0, source.size), properties, "x-ms-source-content-md5")


async def _copy_blob(request: BlobRequest) -> Response:
    metadata, check, copy_id = read_metadata(request), replacing(request), str(uuid.uuid4())
    checksum = _Checksum(read_md5(request, "x-ms-source-content-md5"))
    async with sources.opened(request) as (source, file):
        if checksum.claims:
            async for chunk in chunks(file, 0, source.size):
                await run_in_threadpool(checksum.update, chunk)
            checksum.verify()
        properties = replace(
            source.properties,
            metadata=metadata or source.properties.metadata,
            copy_id=copy_id,
            copy_source=sources.public_url(request),
        )
        blob = await run_in_threadpool(request.blobs.copy, request.container, request.blob, file, properties, check)
    return reply(202, version_headers(blob) | {"x-ms-copy-id": copy_id, "x-ms-copy-status": "success"})


class _Checksum:
    """The MD5 of some content, and what the client says that it is."""

    def __init__(self, *claims: str) -> None:
        self.claims = set(claims) - {""}
        self._hash = hashlib.md5(usedforsecurity=False)

    @property
    def value(self) -> str:
        return b64encode(self._hash.digest()).decode()

    def update(self, content: bytes | bytearray) -> None:
        self._hash.update(content)

    def verify(self) -> None:
        for claim in self.claims - {self.value}:
            raise BlobError("Md5Mismatch", details={"UserSpecifiedMd5": claim, "ServerCalculatedMd5": self.value})


async def _receive(
    request: BlobRequest, content: AsyncIterator[bytes], checksum: _Checksum | None, keep: Callable[[Draft], T]
) -> T:
    """Write the content to a draft, and hand that to `keep`. A small blob takes one turn in a thread."""
    draft: Draft | None = None

    def write(piece: bytes) -> Draft:
        nonlocal draft
        draft = draft or request.storage.inbox.begin()
        if checksum is not None:
            checksum.update(piece)
        draft.write(piece)
        return draft

    def finish(piece: bytes) -> T:
        try:
            whole = write(piece)
            if checksum is not None:
                checksum.verify()
            return keep(whole)
        finally:
            discard()

    def discard() -> None:
        nonlocal draft
        closing, draft = draft, None
        if closing is not None:
            closing.close()

    pending: list[bytes] = []
    size = 0
    try:
        async for chunk in content:
            pending.append(chunk)
            size += len(chunk)
            if size >= CHUNK:
                if draft is None:
                    # So that gigabytes are not written for a container that does not exist.
                    await run_in_threadpool(request.blobs.container, request.container)
                await run_in_threadpool(write, b"".join(pending))
                pending, size = [], 0
        return await run_in_threadpool(finish, b"".join(pending))
    finally:
        if draft is not None:
            await run_in_threadpool(discard)


def _block_id(request: BlobRequest) -> str:
    block_id = request.required_option("blockid")
    with suppress(ValueError):
        decoded = b64decode(block_id, validate=True)
        # The decoder passes over surplus padding.
        if len(decoded) <= LONGEST_BLOCK_ID and len(b64encode(decoded)) == len(block_id):
            return block_id
    raise bad_option("blockid", f"expected at most {LONGEST_BLOCK_ID} bytes in base64")


def _check_list_size(size: int) -> None:
    if size > LARGEST_BLOCK_LIST:
        raise BlobError("RequestBodyTooLarge", f"The limit is {LARGEST_BLOCK_LIST} bytes.")
