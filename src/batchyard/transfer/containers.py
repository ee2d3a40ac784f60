"""What a container of files can do, and the one in the account's own storage."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlsplit

import msgspec

from batchyard.host.descriptors import read_exactly
from batchyard.model.blobs import METADATA_HEADER, PROPERTY_HEADERS, STORAGE_ROUTE, blob_route
from batchyard.model.specs.files import OWN_SCHEME
from batchyard.transfer.azure import AzureContainer
from batchyard.transfer.faults import Cause, RemoteError
from batchyard.transfer.retries import persist
from batchyard.transfer.web import Web

_CHUNK = 1024 * 1024


class Container(Protocol):
    def names(self, prefix: str) -> Iterator[str]:
        """The name of an empty folder ends in a slash."""

    def address(self, name: str) -> str:
        """For a download."""

    def upload(self, name: str, descriptor: int, size: int, headers: Mapping[str, str], *, once: bool) -> None: ...


def is_own_url(url: str) -> bool:
    return urlsplit(url).scheme == OWN_SCHEME


def address_of(url: str) -> str:
    """Of a single file, as Web takes it."""
    parts = urlsplit(url)
    return blob_route(parts.netloc, unquote(parts.path).removeprefix("/")) if is_own_url(url) else url


def open_container(web: Web, url: str) -> Container:
    return OwnContainer(web, url) if is_own_url(url) else AzureContainer(web, url)


class OwnContainer:
    """With a path in its URL, it is that folder of the container."""

    def __init__(self, web: Web, url: str) -> None:
        parts = urlsplit(url)
        self._web = web
        self._name = parts.netloc
        self._folder = "".join(f"{step}/" for step in unquote(parts.path).split("/") if step)

    def names(self, prefix: str) -> Iterator[str]:
        query = f"prefix={quote(self._folder + prefix, safe='')}"
        while query:
            page = persist(partial(self._page, query))
            for blob in page["value"]:
                name = blob["name"].removeprefix(self._folder)
                yield f"{name.removesuffix('/')}/" if blob.get("isFolder") else name
            query = urlsplit(page.get("odata.nextLink", "")).query

    def address(self, name: str) -> str:
        return blob_route(self._name, self._folder + name)

    def upload(self, name: str, descriptor: int, size: int, headers: Mapping[str, str], *, once: bool) -> None:
        """Of the headers, those count that set a property or metadata."""
        sent = {"Content-Length": str(size)}
        for header, value in headers.items():
            key = f"x-ms-blob-{header}" if f"x-ms-blob-{header}" in PROPERTY_HEADERS else header
            if key in PROPERTY_HEADERS or key.startswith(METADATA_HEADER):
                if not value.isascii():
                    raise RemoteError(Cause.OTHER, f"the value of the header {header} is not ASCII")
                sent[key] = value.strip()

        def put() -> None:
            chunks = (read_exactly(descriptor, min(_CHUNK, size - at), at) for at in range(0, size, _CHUNK))
            with self._web.request("PUT", self.address(name), sent, chunks) as reply:
                reply.read()

        persist(put, once=once)

    def _page(self, query: str) -> Any:
        with self._web.request("GET", f"{STORAGE_ROUTE}/{self._name}?{query}", {}) as reply:
            try:
                return msgspec.json.decode(reply.read())
            except msgspec.DecodeError:
                raise RemoteError(Cause.TRANSIENT, "the answer is not that of a Batchyard server") from None
