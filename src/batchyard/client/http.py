"""A small client for the Batch API and for Batchyard's own routes.

Every command loads it, so it needs only the standard library.
"""

import json
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from itertools import chain
from typing import Any, Self
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from batchyard.client.connections import Connections
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError, UnreachableError
from batchyard.model.sharedkey import signature

API_VERSION = "2025-06-01"
OWN_ROUTES = "/batchyard/v1"

_JSON_TYPE = "application/json; odata=minimalmetadata"
_REPLY_SECONDS = 30
_SECONDS_FOR_A_CHUNK = 60
# The server reads a whole package through before it answers.
_SECONDS_AFTER_AN_UPLOAD = 1800
_MOST_BYTES_AT_ONCE = 256 * 1024
# What a path may hold as it is. With the percent sign, nothing is escaped twice.
_PATH_CHARACTERS = "/%:@!$&'()*+,;="


def route(*segments: str) -> str:
    """A path in which each segment stays one segment, whatever it holds."""
    return "".join("/" + quote(segment, safe="", errors="replace").replace(".", "%2E") for segment in segments)


class Reply:
    """Its body is read once, whole or in parts. If that breaks off, it raises UnreachableError."""

    def __init__(self, endpoint: str, response: HTTPResponse, release: Callable[[bool], None]) -> None:
        """`release` is called once, with whether the whole body has been read."""
        self.status_code = response.status
        self.headers = response.headers
        self._endpoint = endpoint
        self._response = response
        self._release: Callable[[bool], None] | None = release
        self._is_whole = False
        self._content: bytes | None = None

    @property
    def content(self) -> bytes:
        # In Python 3.11 a cached_property has one lock for all instances, so a slow reply would hold up every thread.
        if self._content is None:
            self._content = b"".join(self.iter_bytes())
        return self._content

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.content)

    def iter_bytes(self) -> Iterator[bytes]:
        """As they arrive."""
        with closing(self), _reaching(self._endpoint):
            while chunk := self._response.read1(_MOST_BYTES_AT_ONCE):
                yield chunk
            # Read in parts, a body that falls short of its Content-Length just ends.
            if self._response.length:
                raise IncompleteRead(b"", self._response.length)
            self._is_whole = True

    def iter_lines(self) -> Iterator[bytes]:
        """Those that have their newline, without it."""
        pieces: list[bytes] = []
        for chunk in self.iter_bytes():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join([*pieces, end])
                pieces.clear()
            pieces.append(rest)

    def close(self) -> None:
        release, self._release = self._release, None
        if release is not None:
            self._response.close()
            release(self._is_whole)


class Client:
    """Signs each request, from any thread. Raises RefusedError for an error reply, and UnreachableError for none."""

    def __init__(self, credentials: Credentials) -> None:
        self._server = (credentials, Connections(credentials))

    @property
    def credentials(self) -> Credentials:
        return self._server[0]

    def _point_at(self, credentials: Credentials) -> None:
        """In one step, so that no thread sends one server's signature to another."""
        (_, earlier), self._server = self._server, (credentials, Connections(credentials))
        earlier.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server[1].close()

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """`body` may hold specs. Text in it that is not valid UTF-8 is for the server to refuse."""
        given, content = {name.lower(): value for name, value in (headers or {}).items()}, b""
        if body is not None:
            content = _encoder.encode(body).encode(errors="surrogatepass")
            given["content-type"] = _JSON_TYPE
        if content or method in ("POST", "PUT", "PATCH"):
            given["content-length"] = str(len(content))
        return _whole(self._send(method, path, query, given, content))

    def call(self, method: str, path: str, query: Mapping[str, str] | None = None, body: object = None) -> Any:
        """The reply's JSON, or None if it has no body."""
        reply = self.request(method, path, query=query, body=body)
        try:
            return reply.json() if reply.content or method == "GET" else None
        except ValueError:
            raise _refusal(self.credentials.endpoint, path, reply) from None

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        return self.call("GET", path, query)

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
        return chain.from_iterable(self.pages(path, query))

    def pages(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[list[dict[str, Any]]]:
        while True:
            page = self.get(path, query)
            yield page["value"]
            if not page.get("odata.nextLink"):
                return
            # Only the link's query is followed, so that nothing signed is ever sent to another host.
            query = dict(parse_qsl(urlsplit(page["odata.nextLink"]).query, keep_blank_values=True))

    def upload(self, path: str, chunks: Iterable[bytes], size: int, query: Mapping[str, str] | None = None) -> None:
        headers = {"content-length": str(size), "content-type": "application/octet-stream"}
        _whole(self._send("PUT", path, query, headers, chunks))

    def download(self, path: str, write: Callable[[bytes], object]) -> None:
        with self.stream(path) as reply:
            for chunk in reply.iter_bytes():
                write(chunk)

    @contextmanager
    def stream(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Reply]:
        """A reply whose body is still to be read."""
        with closing(self._open(path, query)) as reply:
            yield reply

    def _open(self, path: str, query: Mapping[str, str] | None = None) -> Reply:
        return self._send("GET", path, query, {}, b"")

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        content: bytes | Iterable[bytes],
    ) -> Reply:
        """The headers are named in lower case."""
        credentials, connections = self._server
        endpoint = credentials.endpoint
        whole_path = quote(urlsplit(endpoint).path.rstrip("/") + path, _PATH_CHARACTERS, errors="replace")
        given = {"api-version": API_VERSION, **(query or {})}
        options = {name: str(value).encode(errors="replace").decode() for name, value in given.items()}
        headers = headers | _authorization(credentials, method, whole_path, options, headers) | connections.headers
        target = f"{connections.prefix}{whole_path}?{urlencode(options)}"
        with _reaching(endpoint):
            connection = connections.take()
        try:
            response = _exchange(endpoint, connection, method, target, headers, content)
        except BaseException:
            connection.close()
            raise
        reply = Reply(endpoint, response, partial(connections.give_back, connection))
        if not 200 <= reply.status_code < 300:
            raise _refusal(endpoint, path, reply)
        return reply


def _exchange(
    endpoint: str,
    connection: HTTPConnection,
    method: str,
    target: str,
    headers: dict[str, str],
    content: bytes | Iterable[bytes],
) -> HTTPResponse:
    is_upload = not isinstance(content, bytes)
    connection.sock.settimeout(_SECONDS_FOR_A_CHUNK if is_upload else _REPLY_SECONDS)

    def sent(send: Callable[..., None], *arguments: object) -> bool:
        """A server that refuses a request may hang up before its end, and its reply says why."""
        with _reaching(endpoint), suppress(ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
            send(*arguments)
            return True
        return False

    if isinstance(content, bytes):
        sent(connection.request, method, target, content or None, headers)
    else:
        # An error in reading the chunks is the caller's own, and passes as it is.
        if sent(connection.request, method, target, None, headers):
            all(sent(connection.send, chunk) for chunk in content)
        connection.sock.settimeout(_SECONDS_AFTER_AN_UPLOAD)
    with _reaching(endpoint):
        return connection.getresponse()


def _whole(reply: Reply) -> Reply:
    _ = reply.content
    return reply


def _as_builtins(spec: object) -> object:
    # Whoever has made a spec has imported it already.
    import msgspec

    return msgspec.to_builtins(spec)


_encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_as_builtins)


def _authorization(
    credentials: Credentials, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
) -> dict[str, str]:
    if credentials.token:
        return {"authorization": f"Bearer {credentials.token}"}
    date = {"ocp-date": formatdate(usegmt=True)}
    signed = signature(credentials.key, credentials.account, method, path, query, {**headers, **date})
    return date | {"authorization": f"SharedKey {credentials.account}:{signed}"}


@contextmanager
def _reaching(endpoint: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise UnreachableError(
            f"the server at {endpoint} is not trusted: {error}. Check this machine's clock, "
            "and get the server's current variables from its administrator or from `batchyard env`"
        ) from None
    except IncompleteRead:
        raise UnreachableError(f"no server answers at {endpoint}: its reply broke off") from None
    except (OSError, HTTPException) as error:
        message = f"no server answers at {endpoint}: {str(error) or type(error).__name__}"
        raise UnreachableError(message, is_silence=isinstance(error, TimeoutError)) from None


def _refusal(endpoint: str, path: str, reply: Reply) -> RefusedError:
    status = reply.status_code
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = reply.json()
        # The lines after the first give the request's id and time.
        message = body["message"]["value"].partition("\nRequestId")[0]
        is_unknown_route = any(value["key"] == "UriPath" for value in body.get("values", ()))
        if is_unknown_route and path.startswith(OWN_ROUTES):
            message = (
                f"the server has no route {path}, so it is probably of an earlier release. "
                "Stop it, and start it from this one"
            )
        return RefusedError(status, body["code"], message)
    address = endpoint + path
    return RefusedError(status, "", f"{address} answered with status {status}, and not as a Batchyard server does")
