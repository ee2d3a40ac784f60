"""A container in Azure Blob Storage, reached by a SAS URL. Importing this is slow."""

import importlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar
from urllib.parse import quote, urlsplit

import certifi
from azure.core.exceptions import AzureError, HttpResponseError, IncompleteReadError
from azure.storage.blob import BlobBlock, BlobProperties, ContainerClient

from batchyard.host.descriptors import read_exactly
from batchyard.model.addresses import is_local
from batchyard.transfer import web
from batchyard.transfer.faults import Cause, RemoteError, public, status_error
from batchyard.transfer.retries import persist

_BLOCK = 4 * 1024 * 1024
_MOST_BLOCKS = 50_000
# On the request that commits a list of blocks, these would describe the list and not the blob.
_BLOB_PROPERTIES = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-md5",
    "content-type",
)
# The second is private, so pyproject.toml bounds azure-core. Nothing public imports it short of making a request.
_LATE_IMPORTS = ("encodings.utf_8_sig", "azure.core.rest._requests_basic")
_QUERY = re.compile(r"\?\S*")

T = TypeVar("T")


def load_everything() -> None:
    """Read now what the SDK would read from its installation later. No request is made."""
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    AzureContainer("https://localhost/account/container")
    # The HTTP library opens the authorities' file for each connection, so it gets a copy that any user can read.
    copy = os.memfd_create("authorities")
    with open(_authorities(), "rb") as original:
        os.write(copy, original.read())
    os.environ["REQUESTS_CA_BUNDLE"] = f"/proc/self/fd/{copy}"


class AzureContainer:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        try:
            self._client = ContainerClient.from_container_url(
                url,
                # The SDK's own first pause is 15 seconds.
                retry_total=0,
                connection_timeout=web.CONNECT_SECONDS,
                read_timeout=web.SILENCE_SECONDS,
                connection_verify=_authorities(),
                use_env_settings=not is_local(self._url.hostname or ""),
            )
        except ValueError:
            raise RemoteError(Cause.NOT_FOUND, f"{public(url)} is not the URL of a container") from None

    def names(self, prefix: str) -> Iterator[str]:
        marker = None
        while True:
            blobs, marker = _call(partial(self._page, prefix, marker))
            for blob in blobs:
                # So an account with a hierarchical namespace marks its folders.
                is_folder = (blob.metadata or {}).get("hdi_isfolder") == "true"
                yield f"{blob.name}/" if is_folder else blob.name
            if not marker:
                return

    def address(self, name: str) -> str:
        return self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()

    def upload(self, name: str, descriptor: int, size: int, headers: Mapping[str, str], *, once: bool) -> None:
        """A large file goes in blocks, so a failure costs only one of them."""
        blob = self._client.get_blob_client(name)
        wanted = {f"x-ms-blob-{key}" if key in _BLOB_PROPERTIES else key: value for key, value in headers.items()}
        if size <= _BLOCK:
            data = read_exactly(descriptor, size, 0)
            _call(lambda: blob.upload_blob(data, overwrite=True, headers=dict(wanted)), once=once)
            return
        # Two tasks that write the same blob must not commit each other's blocks.
        stem, step, blocks = os.urandom(8).hex(), max(_BLOCK, -(-size // _MOST_BLOCKS)), []
        for number, offset in enumerate(range(0, size, step)):
            blocks.append(BlobBlock(f"{stem}-{number:05}"))
            data = read_exactly(descriptor, min(step, size - offset), offset)
            _call(partial(blob.stage_block, blocks[-1].id, data), once=once)
        _call(lambda: blob.commit_block_list(blocks, headers=dict(wanted)), once=once)

    def _page(self, prefix: str, marker: str | None) -> tuple[list[BlobProperties], str | None]:
        pages = self._client.list_blobs(prefix or None, include=["metadata"]).by_page(marker)
        return list(next(pages)), getattr(pages, "continuation_token", None)


def _authorities() -> str:
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or certifi.where()


def _call(action: Callable[[], T], *, once: bool = False) -> T:
    def attempt() -> T:
        try:
            return action()
        except AzureError as error:
            raise _translate(error) from None
        except (ValueError, TypeError, AttributeError) as error:
            # The SDK's way to meet a header that it cannot send, or a reply from some other kind of server.
            raise RemoteError(Cause.OTHER, _describe(error)) from None

    return persist(attempt, once=once)


def _translate(error: AzureError) -> RemoteError:
    if isinstance(error, HttpResponseError) and not isinstance(error, IncompleteReadError) and error.status_code:
        code = getattr(error, "error_code", None) or error.reason or ""
        return status_error(error.status_code, getattr(code, "value", code))
    return RemoteError(Cause.OTHER if web.is_distrust(error) else Cause.TRANSIENT, _describe(error))


def _describe(error: Exception) -> str:
    return _QUERY.sub("", str(error).partition("\n")[0])
