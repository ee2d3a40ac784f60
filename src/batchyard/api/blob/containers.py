"""Operations on a container and on the account, other than lists."""

import re

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.blob.conditions import Conditions
from batchyard.api.blob.errors import BlobError
from batchyard.api.blob.properties import metadata_headers, read_metadata
from batchyard.api.blob.replies import reply, version_headers
from batchyard.api.blob.request import BlobRequest
from batchyard.model.errors import shorten
from batchyard.model.specs.files import check_container_name

# For new ones. Batchyard's own routes make containers of other names too, and those can be used here.
_AZURE_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_STATE = {
    "x-ms-lease-status": "unlocked",
    "x-ms-lease-state": "available",
    "x-ms-has-immutability-policy": "false",
    "x-ms-has-legal-hold": "false",
}


def check_name(name: str) -> None:
    try:
        check_container_name(name)
    except ValueError as fault:
        code = "OutOfRangeInput" if len(name) > 63 else "InvalidResourceName"
        raise BlobError(code, f"{shorten(name)!r}: {fault}.") from None


async def get_account_information(_request: BlobRequest) -> Response:
    return reply(
        200, {"x-ms-sku-name": "Standard_LRS", "x-ms-account-kind": "StorageV2", "x-ms-is-hns-enabled": "false"}
    )


async def create_container(request: BlobRequest) -> Response:
    if len(request.container) < 3:
        raise BlobError("OutOfRangeInput", "A container's name has 3 to 63 characters.")
    if not _AZURE_NAME.fullmatch(request.container):
        reason = "A container's name is lower-case letters and digits, with single hyphens between them."
        raise BlobError("InvalidResourceName", reason)
    container = await run_in_threadpool(request.blobs.create_container, request.container, read_metadata(request))
    return reply(201, version_headers(container))


async def get_container(request: BlobRequest) -> Response:
    container = await run_in_threadpool(request.blobs.container, request.container)
    return reply(200, version_headers(container) | metadata_headers(container.metadata) | _STATE)


async def set_metadata(request: BlobRequest) -> Response:
    metadata = read_metadata(request)
    await _check_conditions(request)
    container = await run_in_threadpool(request.blobs.set_container_metadata, request.container, metadata)
    return reply(200, version_headers(container))


async def delete_container(request: BlobRequest) -> Response:
    await _check_conditions(request)
    await run_in_threadpool(request.blobs.delete_container, request.container)
    return reply(202, {})


async def _check_conditions(request: BlobRequest) -> None:
    Conditions.of(request).check_write(await run_in_threadpool(request.blobs.container, request.container))
