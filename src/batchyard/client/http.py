"""A small client for the Batch API and for Batchyard's own routes."""

import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from itertools import chain
from typing import Any, Self
from urllib.parse import quote

import httpx
import msgspec

from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError, SettingsError, UnreachableError
from batchyard.host.tls import certificates_in, trusting_only
from batchyard.model.addresses import is_local
from batchyard.model.sharedkey import signature

API_VERSION = "2025-06-01"
OWN_ROUTES = "/batchyard/v1"

_TIMEOUT = httpx.Timeout(30, connect=5)
# The server reads a whole package through before it answers.
_UPLOAD_TIMEOUT = httpx.Timeout(60, connect=5, read=1800)


def route(*segments: str) -> str:
    """A path in which each segment stays one segment, whatever it holds."""
    return "".join("/" + quote(segment, safe="", errors="replace").replace(".", "%2E") for segment in segments)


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
            request.headers["Content-Type"] = "application/json; odata=minimalmetadata"
        return self._send(request)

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
            message = f"no server answers at {self.credentials.endpoint}: {str(error) or type(error).__name__}"
            if "CERTIFICATE_VERIFY_FAILED" in message:
                message = (
                    f"the server at {self.credentials.endpoint} is not trusted: {error}. Check this machine's clock, "
                    "and get the server's current variables from its administrator or from `batchyard env`"
                )
            raise UnreachableError(message, is_silence=isinstance(error, httpx.TimeoutException)) from None

    def _sign(self, request: httpx.Request) -> None:
        account, key = self.credentials.account, self.credentials.key
        request.headers["ocp-date"] = formatdate(usegmt=True)
        path = request.url.raw_path.partition(b"?")[0].decode()
        signed = signature(key, account, request.method, path, dict(request.url.params), request.headers)
        request.headers["Authorization"] = f"SharedKey {account}:{signed}"


def trust_in(credentials: Credentials) -> ssl.SSLContext:
    """In the server alone where its certificate or authority is known, and else in the usual authorities."""
    if credentials.authority:
        return trusting_only(credentials.authority)
    if credentials.certificate is None:
        return httpx.create_ssl_context()
    try:
        # The rest of a chain signs for others too.
        return trusting_only("".join(certificates_in(credentials.certificate.read_text())[:1]))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the server's certificate {credentials.certificate}: {error}") from None


def _refusal(response: httpx.Response) -> RefusedError:
    status = response.status_code
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = response.json()
        # The lines after the first give the request's id and time.
        message = body["message"]["value"].partition("\nRequestId")[0]
        is_unknown_route = any(value["key"] == "UriPath" for value in body.get("values", ()))
        if is_unknown_route and response.url.path.startswith(OWN_ROUTES):
            message = (
                f"the server has no route {response.url.path}, so it is probably of an earlier release. "
                "Stop it, and start it from this one"
            )
        return RefusedError(status, body["code"], message)
    address = response.url.copy_with(query=None)
    return RefusedError(status, "", f"{address} answered with status {status}, and not as a Batchyard server does")
