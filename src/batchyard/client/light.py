"""A client for commands that are run very often. It speaks only JSON, and imports only the standard library."""

import json
import os
import select
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Self
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from batchyard.client import discovery, protocol
from batchyard.client.datadir import Credentials
from batchyard.client.errors import SettingsError
from batchyard.client.protocol import OWN_ROUTES, route
from batchyard.model import tokens
from batchyard.model.addresses import is_local

__all__ = ["OWN_ROUTES", "LightClient", "connect", "route"]


class LightClient:
    """Raises RefusedError for an error reply, and UnreachableError for none. It serves one thread."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._url = urlsplit(credentials.endpoint)
        self._connection = _connection(credentials, self._url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def clone(self) -> "LightClient":
        """For another thread."""
        return LightClient(self.credentials)

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        return self.call("GET", path, query)

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
        while True:
            page = self.get(path, query)
            yield from page["value"]
            if not page.get("odata.nextLink"):
                return
            # Only the link's query is followed, so that nothing signed is ever sent to another host.
            query = dict(parse_qsl(urlsplit(page["odata.nextLink"]).query))

    def call(self, method: str, path: str, query: Mapping[str, str] | None = None, body: object = None) -> Any:
        """The reply's JSON, or None if it has no body. Text that is not valid UTF-8 is for the server to refuse."""
        path = self._url.path + path
        given = {"api-version": protocol.API_VERSION, **(query or {})}
        options = {name: value.encode(errors="replace").decode() for name, value in given.items()}
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="surrogatepass")
        headers = {} if content is None else {"content-type": protocol.JSON_TYPE, "content-length": str(len(content))}
        headers |= protocol.authorization(self.credentials, method, path, options, headers)
        status, reply = self._exchange(method, f"{path}?{urlencode(options)}", content, headers)
        if 200 <= status < 300:
            with suppress(ValueError):
                return json.loads(reply) if reply or method == "GET" else None
        raise protocol.refusal(self._url._replace(path=path).geturl(), path, status, reply)

    def _exchange(self, method: str, target: str, content: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        connection = self._connection
        try:
            self._open()
            connection.request(method, target, content, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            is_silence = isinstance(error, TimeoutError)
            raise protocol.unreachable(self.credentials.endpoint, error, is_silence=is_silence) from None

    def _open(self) -> None:
        connection = self._connection
        if connection.sock is not None:
            # Between two requests, only a connection that the server has closed has anything to read.
            poll = select.poll()
            poll.register(connection.sock, select.POLLIN)
            if not poll.poll(0):
                return
            connection.close()
        connection.connect()
        connection.sock.settimeout(protocol.REPLY_SECONDS)


def connect(
    data: Path | None = None,
    *,
    start: bool = True,
    resume: bool = False,
    say: Callable[[str], None] = discovery.to_stderr,
) -> LightClient:
    """As `discovery.connect`, except that a task which acts as its owner uses its own server and token."""
    if data is None and (credentials := _of_task()):
        return LightClient(credentials)
    return discovery.reach(LightClient, data, start=start, resume=resume, say=say)


def _of_task() -> Credentials | None:
    token, endpoint = os.environ.get(tokens.TOKEN_VARIABLE), os.environ.get("AZ_BATCH_ACCOUNT_URL", "").rstrip("/")
    if not token:
        return None
    if not discovery.is_http_url(endpoint):
        raise SettingsError(f"{tokens.TOKEN_VARIABLE} is set, but AZ_BATCH_ACCOUNT_URL does not name its server")
    return Credentials(endpoint, "", "", authority=os.environ.get(tokens.AUTHORITY_VARIABLE, ""), token=token)


def _connection(credentials: Credentials, url: SplitResult) -> HTTPConnection:
    is_secure = url.scheme == "https"
    host, port = url.hostname or "", url.port or (443 if is_secure else 80)
    # A task's server is in its own network, whatever proxy its submitter had.
    proxy = None if credentials.token or is_local(host) else _proxy_for(url)
    first = (proxy.hostname or "", proxy.port or 80) if proxy else (host, port)
    connection: HTTPConnection
    if is_secure:
        context = protocol.own_trust(credentials) or ssl.create_default_context()
        connection = HTTPSConnection(*first, timeout=protocol.CONNECT_SECONDS, context=context)
    else:
        connection = HTTPConnection(*first, timeout=protocol.CONNECT_SECONDS)
    if proxy:
        login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        connection.set_tunnel(host, port, {"Proxy-Authorization": f"Basic {login}"} if proxy.username else None)
    return connection


def _proxy_for(url: SplitResult) -> SplitResult | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(url.netloc):
        return None
    return urlsplit(address if "://" in address else f"http://{address}")
