"""The source of a copy. It is a blob of this account, which the caller may read. No address is ever fetched."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool

from batchyard.api.blob.access import READ, Grant
from batchyard.api.blob.addresses import AZURE_SUFFIX, Address, parse_address, parse_query
from batchyard.api.blob.conditions import Conditions
from batchyard.api.blob.errors import BlobError, bad_header, translated, unserved_header
from batchyard.api.blob.request import BlobRequest
from batchyard.model.errors import BatchError
from batchyard.storage.records import Blob

HEADER = "x-ms-copy-source"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@asynccontextmanager
async def opened(request: BlobRequest) -> AsyncIterator[tuple[Blob, BinaryIO]]:
    conditions = Conditions.of(request, "x-ms-source-")
    address, query = _locate(request)
    try:
        grant = _grant(request, address, query)
        grant.require(READ)
        blob, file = await run_in_threadpool(
            request.storage.blobs.limited_to(grant.rights).open, address.container, address.blob
        )
    except BlobError as error:
        raise _unreadable(error) from None
    except BatchError as error:
        raise (translated(error) if error.status == 404 else _unreadable(translated(error))) from None
    try:
        if not conditions.hold_for(blob):
            raise BlobError("SourceConditionNotMet")
        yield blob, file
    finally:
        await run_in_threadpool(file.close)


def public_url(request: BlobRequest) -> str:
    """Without its SAS, as whoever can read the copy sees it."""
    return request.headers[HEADER].partition("?")[0]


def _locate(request: BlobRequest) -> tuple[Address, dict[str, str]]:
    account = request.authenticator.account.name
    try:
        url = urlsplit(request.headers[HEADER].encode("latin-1").decode(), allow_fragments=False)
        port = url.port
    except ValueError:
        raise bad_header(HEADER, "expected the URL of a blob") from None
    if url.scheme not in ("http", "https"):
        raise bad_header(HEADER, "expected the URL of a blob")
    # Another server may have an account of the same name, so the path alone does not tell.
    is_here = (
        url.netloc.lower() == request.headers.get("host", "").lower()
        or url.hostname == account + AZURE_SUFFIX
        or (url.hostname in _LOOPBACK and port == (request.http.scope.get("server") or ("", 0))[1])
    )
    if not is_here or "@" in url.netloc:
        raise BlobError("CannotVerifyCopySource", "Batchyard copies only within this account, and fetches no URL.")
    try:
        address, query = parse_address(account, url.netloc, url.path), parse_query(url.query)
    except BlobError as error:
        raise _unreadable(error) from None
    if not address.blob:
        raise bad_header(HEADER, "expected the URL of a blob")
    if query.get("snapshot") or query.get("versionid"):
        raise unserved_header(HEADER, "snapshots or versions")
    return address, query


def _grant(request: BlobRequest, address: Address, query: dict[str, str]) -> Grant:
    authenticator, scope = request.authenticator, request.http.scope
    if "sig" in query:
        return authenticator.sas_grant(scope, address, query)
    if authorization := request.headers.get("x-ms-copy-source-authorization"):
        return authenticator.token_grant(authorization)
    # The request's own SAS was checked for the target, and may not reach the source.
    return (
        request.grant if request.grant.signature is None else authenticator.sas_grant(scope, address, request.options)
    )


def _unreadable(error: BlobError) -> BlobError:
    return BlobError("CannotVerifyCopySource", error.message, {"CopySourceErrorCode": error.code})
