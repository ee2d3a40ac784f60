"""The proxy on loopback. It reads nothing of a tunnel, and serves only those who hold one of its passwords."""

import asyncio
import base64
import hashlib
import re
import secrets
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple
from urllib.parse import urlsplit

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_exponential

from batchyard.intercept import names
from batchyard.intercept.bundles import Bundles
from batchyard.intercept.environment import PASSWORD, redirection
from batchyard.intercept.upstream import Streams, Upstream, closed_on_failure, read_head
from batchyard.model.identity import TOKEN_ROUTE

# For a server that is being started again.
SERVER_WAIT_SECONDS = 30.0

LARGEST_HEAD = 256 * 1024
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 60
_CHUNK = 256 * 1024
_HOST_AND_PORT = re.compile(r"(?:([A-Za-z0-9._-]{1,254})|\[([0-9A-Fa-f:.]{2,45})\]):([0-9]{1,5})")
_TOKEN_REQUEST = re.compile(rf"{TOKEN_ROUTE}/?(\?[!-~]*)?")
_FAULTS = (OSError, EOFError, ValueError)


class Server(NamedTuple):
    endpoint: str
    # None without TLS.
    trust: SSLContext | None


@dataclass(frozen=True)
class _Caller:
    # The server knows the program or the job by this.
    credential: str = field(repr=False)
    account: str
    upstream: Upstream


class _RefusalError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        # Clients show the status line of a refused CONNECT, and drop its body.
        line = "Batchyard: " + re.sub(r"[^ -~]", "?", reason)
        challenge = 'Proxy-Authenticate: Basic realm="batchyard"\r\n' if status.value == 407 else ""
        headers = f"{challenge}Content-Type: text/plain\r\nContent-Length: {len(line)}\r\nConnection: close"
        self.reply = f"HTTP/1.1 {status.value} {line}\r\n{headers}\r\n\r\n{line}".encode()


class Proxy:
    """It listens from the start, and answers while `serve` runs. `find_server` raises OSError if there is none now."""

    def __init__(self, directory: Path, find_server: Callable[[], Server]) -> None:
        self._bundles = Bundles(directory)
        self._find_server = find_server
        self._passwords: dict[_Caller, str] = {}
        # By the password's digest, so that the time of a look-up tells nothing.
        self._callers: dict[bytes, _Caller] = {}
        self._connections: set[asyncio.Task[None]] = set()
        # Those of them that have shown a password, with its credential.
        self._admitted: dict[asyncio.Task[None], str] = {}
        self._searching = asyncio.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._port: int = self._listener.getsockname()[1]

    def admit(
        self, credential: str, account: str, authority: str, environment: Mapping[str, str], cwd: str
    ) -> dict[str, str]:
        """The variables to set for a program that would otherwise have `environment`. Raises OSError."""
        bundle = self._bundles.provide(authority, environment, cwd)
        caller = _Caller(credential, account, Upstream.of(environment, str(bundle.pem)))
        password = self._passwords.setdefault(caller, secrets.token_hex(24))
        self._callers[_digest(password)] = caller
        return redirection(environment, account, self._port, password, bundle)

    def revoke(self, credential: str) -> None:
        """Voids its passwords, and ends its tunnels. Call it on the loop that serves."""
        for caller in [each for each in self._passwords if each.credential == credential]:
            del self._callers[_digest(self._passwords.pop(caller))]
        for connection, shown in self._admitted.items():
            if shown == credential:
                connection.cancel()

    async def serve(self) -> None:
        """Until it is cancelled, which ends every tunnel."""
        server = await asyncio.start_server(
            self._accept, sock=self._listener, backlog=socket.SOMAXCONN, limit=LARGEST_HEAD
        )
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            for connection in self._connections:
                connection.cancel()

    def close(self) -> None:
        self._listener.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._attend((reader, writer)))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _attend(self, client: Streams) -> None:
        reader, writer = client
        with closing(writer), suppress(*_FAULTS), closed_on_failure(client):
            try:
                (method, target, _), headers = await _read_request(reader)
                if method == "CONNECT":
                    await self._tunnel(client, await self._identify(writer, headers), target)
                elif method == "GET" and (asked := _TOKEN_REQUEST.fullmatch(target)):
                    await self._fetch_token(writer, headers, asked[1] or "")
                else:
                    raise _RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "this proxy takes only CONNECT")
            except _RefusalError as refusal:
                writer.write(refusal.reply)

    async def _identify(self, writer: asyncio.StreamWriter, headers: Mapping[str, str]) -> _Caller:
        password = ""
        if "proxy-authorization" in headers:
            with suppress(ValueError):
                password = base64.b64decode(headers["proxy-authorization"].split(" ")[-1]).decode().partition(":")[2]
        else:
            async with self._searching:
                password = await asyncio.to_thread(_password_of_process, writer.get_extra_info("peername"), self._port)
        if (caller := self._callers.get(_digest(password))) is None:
            raise _RefusalError(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "send the password that is in HTTPS_PROXY")
        return caller

    async def _tunnel(self, client: Streams, caller: _Caller, target: str) -> None:
        connection = asyncio.current_task()
        assert connection is not None
        self._admitted[connection] = caller.credential
        connection.add_done_callback(self._admitted.pop)
        match = _HOST_AND_PORT.fullmatch(target)
        if match is None or not 0 < int(match[3]) < 2**16:
            raise _RefusalError(HTTPStatus.BAD_REQUEST, "expected a host and a port")
        host, port = (match[1] or match[2]).lower(), int(match[3])
        if names.is_own(own := host.removesuffix("."), caller.account):
            far = await _reach("the server", self._open_tunnel(caller, own))
        else:
            far = await _reach(target, caller.upstream.connect(host, port))
        with closing(far[1]), closed_on_failure(far):
            client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(_copy(client[0], far[1]), _copy(far[0], client[1]))

    async def _open_tunnel(self, caller: _Caller, host: str) -> Streams:
        far = await self._ask_server(caller, f"POST {names.TUNNEL_ROUTE}?host={host}", "Content-Length: 0")
        with closed_on_failure(far):
            (_, status, _), _ = await read_head(far[0])
            if status in ("401", "403"):
                raise _RefusalError(
                    HTTPStatus.FORBIDDEN, "the credential's job has ended, or the account has a new key"
                )
            if status != "200":
                raise ConnectionError(f"it answered with status {status[:3]}")
        return far

    async def _fetch_token(self, writer: asyncio.StreamWriter, headers: Mapping[str, str], query: str) -> None:
        if (caller := self._callers.get(_digest(headers.get("x-identity-header", "")))) is None:
            raise _RefusalError(HTTPStatus.UNAUTHORIZED, f"send {PASSWORD} in the header X-IDENTITY-HEADER")
        far = await _reach("the server", self._ask_server(caller, f"GET {TOKEN_ROUTE}{query}", "Connection: close"))
        with closing(far[1]):
            await _copy(far[0], writer)

    async def _ask_server(self, caller: _Caller, request: str, header: str) -> Streams:
        async def connect() -> Streams:
            server = self._find_server()
            url = urlsplit(server.endpoint)
            port = url.port or (443 if server.trust else 80)
            reader, writer = await asyncio.open_connection(url.hostname, port, ssl=server.trust, limit=_CHUNK)
            headers = f"Host: {url.netloc}\r\nX-Identity-Header: {caller.credential}\r\n{header}"
            writer.write(f"{request} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            return reader, writer

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(OSError),
            wait=wait_exponential(multiplier=0.05, max=1),
            stop=stop_after_delay(SERVER_WAIT_SECONDS),
            reraise=True,
        )
        return await retrying(connect)


async def _read_request(reader: asyncio.StreamReader) -> tuple[list[str], dict[str, str]]:
    try:
        return await asyncio.wait_for(read_head(reader), _HEAD_SECONDS)
    except ValueError:
        reason = f"a request's line and headers may take {LARGEST_HEAD} bytes"
        raise _RefusalError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, reason) from None


async def _reach(name: str, connecting: Coroutine[None, None, Streams]) -> Streams:
    try:
        return await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    except _FAULTS as fault:
        raise _RefusalError(HTTPStatus.BAD_GATEWAY, f"cannot reach {name}: {str(fault) or 'no answer'}") from None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """If only the writing fails, what its peer has already answered is still to be passed on the other way."""
    try:
        while chunk := await reader.read(_CHUNK):
            if writer.is_closing():
                return
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof() and not writer.is_closing():
            writer.write_eof()
            return
    except OSError:
        pass
    writer.close()


def _digest(password: str) -> bytes:
    return hashlib.sha256(password.encode(errors="replace")).digest()


def _password_of_process(peer: tuple[str, int] | None, port: int) -> str:
    """Java can be told of a proxy but not of its password, so that is read from the connecting process's variables."""
    import psutil

    with suppress(psutil.Error, OSError):
        for each in psutil.net_connections("tcp"):
            ends = [(end.ip.removeprefix("::ffff:"), end.port) for end in (each.laddr, each.raddr) if end]
            if each.pid and ends == [peer, ("127.0.0.1", port)]:
                return psutil.Process(each.pid).environ().get(PASSWORD, "")
    return ""
