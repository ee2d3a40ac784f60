"""A small client for the Batch API and for Batchyard's own routes."""

import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, Self

import httpx
import msgspec

from batchyard.client import protocol
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError
from batchyard.client.protocol import API_VERSION, OWN_ROUTES, route
from batchyard.model.addresses import is_local

__all__ = ["API_VERSION", "OWN_ROUTES", "Client", "route", "trust_in"]

_TIMEOUT = httpx.Timeout(protocol.REPLY_SECONDS, connect=protocol.CONNECT_SECONDS)
# The server reads a whole package through before it answers.
_UPLOAD_TIMEOUT = httpx.Timeout(60, connect=5, read=1800)


class Client:
    """Signs each request. Raises RefusedError for an error reply, and UnreachableError for none."""

    def __init__(self, credentials: Credentials) -> None:
        self._point_at(credentials)

    def _point_at(self, credentials: Credentials) -> None:
        """Other threads may still read from the earlier connections, which close when they are dropped."""
        self.credentials = credentials
        url = httpx.URL(credentials.endpoint)
        trust = trust_in(credentials) if url.scheme == "https" else False
        self._http = httpx.Client(base_url=url, verify=trust, timeout=_TIMEOUT, trust_env=not is_local(url.host))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        parameters = {"api-version": API_VERSION, **(query or {})}
        content = None if body is None else msgspec.json.encode(body)
        request = self._http.build_request(method, path, params=parameters, content=content, headers=headers)
        if content is not None:
            request.headers["Content-Type"] = protocol.JSON_TYPE
        return self._send(request)

    def call(self, method: str, path: str, query: Mapping[str, str] | None = None, body: object = None) -> Any:
        """The reply's JSON, or None if it has no body."""
        if method == "GET":
            return self.get(path, query)
        content = self.request(method, path, query=query, body=body).content
        return msgspec.json.decode(content) if content else None

    def upload(self, path: str, chunks: Iterable[bytes], size: int, query: Mapping[str, str] | None = None) -> None:
        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        self._send(
            self._http.build_request(
                "PUT", path, params=query, content=chunks, headers=headers, timeout=_UPLOAD_TIMEOUT
            )
        )

    def download(self, path: str, write: Callable[[bytes], object]) -> None:
        with self.stream(path) as response:
            for chunk in response.iter_raw():
                write(chunk)

    @contextmanager
    def stream(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[httpx.Response]:
        """A reply whose body is still to be read. If it breaks off, that is an UnreachableError."""
        with closing(self._open(path, query)) as response, self._reaching():
            yield response

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        response = self.request("GET", path, query=query)
        try:
            return msgspec.json.decode(response.content)
        except msgspec.DecodeError:
            raise _refusal(response) from None

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
        return chain.from_iterable(self.pages(path, query))

    def pages(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[list[dict[str, Any]]]:
        while True:
            page = self.get(path, query)
            yield page["value"]
            if not page.get("odata.nextLink"):
                return
            # Only the link's query is followed, so that nothing signed is ever sent to another host.
            query = dict(httpx.URL(page["odata.nextLink"]).params)

    def _open(self, path: str, query: Mapping[str, str] | None = None) -> httpx.Response:
        return self._send(self._http.build_request("GET", path, params=query), stream=True)

    def _send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        self._sign(request)
        with self._reaching():
            response = self._http.send(request, stream=stream)
            if not response.is_success:
                response.read()
                raise _refusal(response)
        return response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            is_silence = isinstance(error, httpx.TimeoutException)
            raise protocol.unreachable(self.credentials.endpoint, error, is_silence=is_silence) from None

    def _sign(self, request: httpx.Request) -> None:
        path, query = request.url.raw_path.partition(b"?")[0].decode(), dict(request.url.params)
        request.headers.update(protocol.authorization(self.credentials, request.method, path, query, request.headers))


def trust_in(credentials: Credentials) -> ssl.SSLContext:
    """In the server alone where its certificate or authority is known, and else in the usual authorities."""
    return protocol.own_trust(credentials) or httpx.create_ssl_context()


def _refusal(response: httpx.Response) -> RefusedError:
    address = response.url.copy_with(query=None)
    return protocol.refusal(str(address), address.path, response.status_code, response.content)
