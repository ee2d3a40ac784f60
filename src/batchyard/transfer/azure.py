"""A container in Azure Blob Storage, reached by a SAS URL."""

import base64
import os
from collections.abc import Iterator, Mapping
from functools import partial
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

import httpx

from batchyard.host.descriptors import read_exactly
from batchyard.transfer.faults import Cause, RemoteError, public
from batchyard.transfer.retries import TRIES, persist
from batchyard.transfer.web import Web

_VERSION = {"x-ms-version": "2021-12-02"}
_BLOCK = 4 * 1024 * 1024
_MOST_BLOCKS = 50_000
_MOST_IN_ONE_REQUEST = 5000 * 1024 * 1024
# On the request that commits a list of blocks, these would describe the list and not the blob.
_BLOB_PROPERTIES = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-md5",
    "content-type",
)
# Another writer has finished the blob, which discards our blocks, or has staged blocks whose ids differ in length.
_CONTESTED = ("InvalidBlockList", "InvalidBlobOrBlock")
_NOT_BLOB_STORAGE = "the answer is not that of Blob Storage"


class AzureContainer:
    def __init__(self, web: Web, url: str) -> None:
        self._web = web
        self._url = urlsplit(url)
        if not self._url.netloc or not self._url.path.strip("/"):
            raise RemoteError(Cause.NOT_FOUND, f"{public(url)} is not the URL of a container")

    def names(self, prefix: str) -> Iterator[str]:
        marker = ""
        while True:
            page = persist(partial(self._page, prefix, marker))
            yield from map(_listed_name, page.iterfind("Blobs/Blob"))
            if not (marker := page.findtext("NextMarker", "")):
                return

    def address(self, name: str) -> str:
        return self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()

    def upload(self, name: str, descriptor: int, size: int, headers: Mapping[str, str], *, once: bool) -> None:
        for key, value in headers.items():
            if not (key + value).isascii():
                raise RemoteError(Cause.OTHER, f"the upload header {key!r} is not ASCII")
        wanted = {f"x-ms-blob-{key}" if key in _BLOB_PROPERTIES else key: value for key, value in headers.items()}
        _Upload(self._web, self.address(name), descriptor, size, wanted, once=once).send()

    def _page(self, prefix: str, marker: str) -> ElementTree.Element:
        url = self._url._replace(path=self._url.path.rstrip("/")).geturl()
        url = _with_query(url, restype="container", comp="list", include="metadata", prefix=prefix, marker=marker)
        with self._web.request("GET", url, _VERSION) as reply:
            body = reply.read()
        try:
            page = ElementTree.fromstring(body)
        except ElementTree.ParseError:
            raise RemoteError(Cause.OTHER, _NOT_BLOB_STORAGE) from None
        # Any other document would pass for an empty container.
        if page.tag != "EnumerationResults":
            raise RemoteError(Cause.OTHER, _NOT_BLOB_STORAGE)
        return page


class _Upload:
    def __init__(
        self, web: Web, url: str, descriptor: int, size: int, headers: Mapping[str, str], *, once: bool
    ) -> None:
        self._web = web
        self._url = url
        self._descriptor = descriptor
        self._size = size
        self._headers = headers
        self._once = once

    def send(self) -> None:
        """A large file goes in blocks, so a failure costs only one of them."""
        if self._size > _BLOCK and self._send_blocks():
            return
        if self._size <= _MOST_IN_ONE_REQUEST:
            # No other writer can spoil a single request, however many of them there are.
            self._put_range(self._url, {**self._headers, "x-ms-blob-type": "BlockBlob"}, 0, self._size)
        elif not any(self._send_blocks() for _ in range(TRIES)):
            raise RemoteError(Cause.OTHER, "other writers keep replacing the blob")

    def _send_blocks(self) -> bool:
        """False if another writer of this blob got in the way."""
        # Two tasks that write the same blob must not commit each other's blocks.
        stem, step, listed = os.urandom(8).hex(), max(_BLOCK, -(-self._size // _MOST_BLOCKS)), ""
        try:
            for number, start in enumerate(range(0, self._size, step)):
                block = base64.b64encode(f"{stem}-{number:05}".encode()).decode()
                url = _with_query(self._url, comp="block", blockid=block)
                self._put_range(url, {}, start, min(start + step, self._size))
                listed += f"<Latest>{block}</Latest>"
            body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'.encode()
            url = _with_query(self._url, comp="blocklist")
            persist(lambda: self._put(url, self._headers, len(body), iter([body])), once=self._once)
        except RemoteError as error:
            if error.code not in _CONTESTED:
                raise
            return False
        return True

    def _put_range(self, url: str, headers: Mapping[str, str], start: int, end: int) -> None:
        def chunks() -> Iterator[bytes]:
            return (read_exactly(self._descriptor, min(_BLOCK, end - at), at) for at in range(start, end, _BLOCK))

        persist(lambda: self._put(url, headers, end - start, chunks()), once=self._once)

    def _put(self, url: str, headers: Mapping[str, str], length: int, content: Iterator[bytes]) -> None:
        with self._web.request("PUT", url, {**_VERSION, **headers, "content-length": str(length)}, content) as reply:
            if reply.status_code != httpx.codes.CREATED:
                raise RemoteError(Cause.OTHER, _NOT_BLOB_STORAGE)
            reply.read()


def _with_query(url: str, **parameters: str) -> str:
    """The SAS stays as it was written. Empty parameters are left out."""
    parts = urlsplit(url)
    added = urlencode({name: value for name, value in parameters.items() if value}, quote_via=quote)
    return parts._replace(query=f"{parts.query}&{added}" if parts.query else added).geturl()


def _listed_name(blob: ElementTree.Element) -> str:
    name = blob.findtext("Name", "")
    # A name with characters that XML cannot hold.
    if blob.find("Name[@Encoded='true']") is not None:
        name = unquote(name)
    # So an account with a hierarchical namespace marks its folders.
    return f"{name}/" if blob.findtext("Metadata/hdi_isfolder") == "true" else name
