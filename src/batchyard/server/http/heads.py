"""Bounds the address and headers of a request, which httptools would gather without end, before any key is checked."""

from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchyard.api.blob.properties import SPELLINGS
from batchyard.model.blobs import METADATA_HEADER

# httptools can parse no longer address.
LONGEST_ADDRESS = 65_535
LARGEST_HEAD = 1024 * 1024

_METADATA = METADATA_HEADER.encode()


class BoundedHeads(HttpToolsProtocol):
    # Bytes since the parser last handed on a whole head or some body. A chunked body's trailers count too.
    _gathered = 0
    _address_length = 0

    def data_received(self, data: bytes) -> None:
        room = LARGEST_HEAD - self._gathered
        self._gathered += len(data)
        super().data_received(data[:room])
        if self.transport.is_closing():
            return
        if self._gathered >= LARGEST_HEAD:
            reason = f"The request's line and headers may take {LARGEST_HEAD} bytes."
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason)
        elif len(data) > room:
            self.data_received(data[room:])

    def on_message_begin(self) -> None:
        self._address_length = 0
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        self._address_length += len(url)
        super().on_url(url)
        if self._address_length > LONGEST_ADDRESS:
            # It stops the parser, and uvicorn then calls send_400_response.
            raise ValueError("the address is too long")

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        # uvicorn hands on names in lower case, but a blob's metadata keeps the case that it was given.
        if name[: len(_METADATA)].lower() == _METADATA:
            scope = cast("dict[str, Any]", self.scope)
            scope.setdefault(SPELLINGS, {})[name.lower().decode()] = name.decode()

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        if self._address_length > LONGEST_ADDRESS:
            self._refuse(HTTPStatus.REQUEST_URI_TOO_LONG, f"The path and query may take {LONGEST_ADDRESS} bytes.")
        else:
            super().send_400_response(msg)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        fields = f"content-type: text/plain\r\ncontent-length: {len(reason)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n{reason}".encode())
        self.transport.close()
