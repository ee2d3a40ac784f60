"""The server's socket, its certificate, and the HTTP server behind them."""

import asyncio
import os
import re
import socket
import ssl
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from email.utils import formatdate
from functools import lru_cache
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from batchyard.client.provenance import Provenance
from batchyard.host.home import Home
from batchyard.model.addresses import join_host_port
from batchyard.server.http.internals import check_uvicorn
from batchyard.server.http.spelling import spelled
from batchyard.server.http.tunnels import TunnelConnection
from batchyard.server.options import ServerError, ServerOptions

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SECONDS_FOR_OPEN_REQUESTS = 3
# Longer than the pauses of a polling client, whose next request could otherwise meet a closing connection.
_SECONDS_FOR_IDLE_CONNECTIONS = 240


def load_certificate(options: ServerOptions) -> str:
    """The server's own certificate as PEM, without a chain or key that shares its file. Empty without TLS."""

    def refuse_password() -> NoReturn:
        raise ServerError("The TLS key is encrypted. Give one that needs no password.")

    if options.certificate is None:
        if options.private_key is not None:
            raise ServerError("A TLS key needs a certificate.")
        return ""
    files = " with the key ".join(str(path) for path in (options.certificate, options.private_key) if path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(options.certificate, options.private_key, refuse_password)
        own = _PEM_CERTIFICATE.search(options.certificate.read_bytes())
    except ssl.SSLError as fault:
        cause = "they do not match" if fault.reason == "KEY_VALUES_MISMATCH" else "expected both in PEM form"
        raise ServerError(f"Cannot use the TLS certificate {files}: {cause}.") from fault
    except OSError as fault:
        raise ServerError(f"Cannot read the TLS certificate {files}: {fault.strerror}.") from fault
    if own is None:
        raise ServerError(f"Cannot use the TLS certificate {files}: expected a BEGIN CERTIFICATE block.")
    return own[0].decode() + "\n"


def _listen(options: ServerOptions) -> socket.socket:
    place = f"port {options.port} of {options.host}"
    if not 0 <= options.port <= 65535:
        raise ServerError(f"Cannot listen on {place}: a port is from 0 to 65535.")
    try:
        family, *_, address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as fault:
        raise ServerError(f"Cannot listen on {place}: no address was found for that host.") from fault
    except OSError as fault:
        raise ServerError(f"Cannot listen on {place}: {os.strerror(fault.errno or 0)}.") from fault


def listen(options: ServerOptions, held: ExitStack) -> list[socket.socket]:
    """The sockets to serve, of which the first is the one to announce.

    Running tasks and their transfers know only the address at which they were launched. So where an agent has outlived
    the last server, a background server returns to that one's port, and its successor serves that port as well.
    """
    last = Provenance.read(options.data)
    is_plain = options.certificate is None and options.ray is None
    listeners = [] if options.is_background else [held.enter_context(_listen(options))]
    if last and last.port and is_plain and (options.is_background or last.is_background):
        with suppress(OSError):
            if Home(options.data.machine).is_occupied():
                listeners.append(held.enter_context(socket.create_server(("127.0.0.1", last.port))))
    return listeners or [held.enter_context(_listen(options))]


def endpoint(options: ServerOptions, address: str, port: int) -> str:
    """A URL that clients on this machine can connect to. A host name is kept, as a certificate may be made for it."""
    host = _LOOPBACK_FOR_WILDCARD.get(address, options.host)
    return f"{'https' if options.certificate else 'http'}://{join_host_port(host, port)}"


@lru_cache(maxsize=1)
def _date_header(second: int) -> tuple[bytes, bytes]:
    return b"date", formatdate(second, usegmt=True).encode()


class _DatedState(ServerState):
    """Reads the clock when a request comes. uvicorn would wake up to keep the Date header fresh."""

    @property
    def default_headers(self) -> list[tuple[bytes, bytes]]:
        return [_date_header(int(time.time()))]

    @default_headers.setter
    def default_headers(self, _headers: list[tuple[bytes, bytes]]) -> None:
        pass


class HttpServer(uvicorn.Server):
    """uvicorn, stopped by an event instead of by signals, and asleep while no client speaks."""

    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        config = uvicorn.Config(
            spelled(app),
            http=TunnelConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_SECONDS_FOR_IDLE_CONNECTIONS,
            timeout_graceful_shutdown=2 * _SECONDS_FOR_OPEN_REQUESTS,
            ssl_certfile=options.certificate,
            ssl_keyfile=options.private_key,
        )
        check_uvicorn(config)
        super().__init__(config)
        self.server_state = _DatedState()
        self._leaving = asyncio.Event()

    async def main_loop(self) -> None:
        await self._leaving.wait()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def serve_until(self, stop: asyncio.Event, listeners: list[socket.socket]) -> None:
        stopper = asyncio.create_task(self._exit_on(stop))
        try:
            await self.serve(listeners)
        finally:
            stopper.cancel()

    async def _exit_on(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._leaving.set()
        await asyncio.sleep(_SECONDS_FOR_OPEN_REQUESTS)
        # A request whose client is cut off ends quietly, whereas one that uvicorn cancels is logged as a crash.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
