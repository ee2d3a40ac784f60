"""The server's sockets, and the HTTP server behind them."""

import asyncio
import os
import socket
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from email.utils import formatdate
from functools import lru_cache

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from batchyard.client.provenance import Provenance
from batchyard.host.home import Home
from batchyard.model.addresses import is_local, join_host_port
from batchyard.server.http.accepting import Acceptor
from batchyard.server.http.internals import check_uvicorn
from batchyard.server.http.spelling import spelled
from batchyard.server.http.tunnels import TunnelConnection
from batchyard.server.options import ServerError, ServerOptions
from batchyard.server.tls.contexts import Tls

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SECONDS_FOR_OPEN_REQUESTS = 3
# Longer than the pauses of a polling client, whose next request could otherwise meet a closing connection.
_SECONDS_FOR_IDLE_CONNECTIONS = 240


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
    the last server, a background server returns to that one's port, and its successors serve that port as well.
    """
    listeners = [] if options.is_background else [held.enter_context(_listen(options))]
    if listeners and not is_local((address := listeners[0].getsockname())[0]):
        # Nobody is told this address, so another program may have it.
        with suppress(OSError):
            listeners.append(held.enter_context(socket.create_server(("127.0.0.1", address[1]))))
    for port in _ports_that_tasks_know(options):
        with suppress(OSError):
            listeners.append(held.enter_context(socket.create_server(("127.0.0.1", port))))
    return listeners or [held.enter_context(_listen(options))]


def _ports_that_tasks_know(options: ServerOptions) -> list[int]:
    last = Provenance.read(options.data)
    if last is None or options.ray is not None:
        return []
    ports = [last.port] if last.port and (options.is_background or last.is_background) else []
    ports += last.inherited_ports
    with suppress(OSError):
        if ports and Home(options.data.machine).is_occupied():
            return ports
    return []


def endpoint(options: ServerOptions, address: str, port: int) -> str:
    """A URL that clients on this machine can connect to. A host name is kept, as a certificate may be made for it."""
    host = _LOOPBACK_FOR_WILDCARD.get(address, options.host)
    is_plain = options.certificate is None and (options.plain_http or is_local(address))
    return url_of(host, port, has_tls=not is_plain)


def url_of(host: str, port: int, *, has_tls: bool) -> str:
    return f"{'https' if has_tls else 'http'}://{join_host_port(host, port)}"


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

    def __init__(self, app: ASGIApp, tls: Tls | None = None) -> None:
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
        )
        check_uvicorn(config)
        super().__init__(config)
        self.server_state = _DatedState()
        self._leaving = asyncio.Event()
        self._tls = tls
        # Those that uvicorn does not get, as it cannot serve both TLS and plain HTTP on one.
        self._mixed: list[socket.socket] = []

    async def main_loop(self) -> None:
        if self._tls is None:
            await self._leaving.wait()
            return
        acceptor = Acceptor(self._tls.context, lambda: TunnelConnection(self.config, self.server_state, {}))
        async with asyncio.TaskGroup() as group:
            accepting = [group.create_task(acceptor.accept_from(listener)) for listener in self._mixed]
            await self._leaving.wait()
            for task in accepting:
                task.cancel()
        for listener in self._mixed:
            listener.close()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def serve_until(self, stop: asyncio.Event, listeners: list[socket.socket]) -> None:
        stopper = asyncio.create_task(self._exit_on(stop))
        try:
            self._mixed = listeners if self._tls else []
            for listener in self._mixed:
                listener.listen(self.config.backlog)
            await self.serve([] if self._tls else listeners)
        finally:
            stopper.cancel()

    async def _exit_on(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._leaving.set()
        await asyncio.sleep(_SECONDS_FOR_OPEN_REQUESTS)
        # A request whose client is cut off ends quietly, whereas one that uvicorn cancels is logged as a crash.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
