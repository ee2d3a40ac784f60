"""Takes the connections of a server with TLS. One port serves TLS to all, and plain HTTP to loopback alone."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import ip_address

from batchyard.model.errors import BatchError
from batchyard.server.http import connections
from batchyard.server.http.connections import Connection, refuse

# The first byte of a TLS handshake, with which no HTTP request begins.
_HANDSHAKE = b"\x16"
_SECONDS_AFTER_A_FAULT = 0.1
_ONLY_TLS = (
    "From other machines this server takes only https://. Get new variables from its administrator, "
    "who can also allow http:// with `batchyard serve --plain-http`."
)


class Acceptor:
    def __init__(self, context: Callable[[str], ssl.SSLContext], new_connection: Callable[[], Connection]) -> None:
        self._context = context
        self._new_connection = new_connection
        self._opening: set[asyncio.Task[None]] = set()

    async def accept_from(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        listener.setblocking(False)
        try:
            while True:
                await _readable(listener)
                try:
                    while True:
                        self._begin(listener.accept()[0])
                except BlockingIOError:
                    pass
                except OSError:
                    # Descriptors have run out, or a client has left.
                    await asyncio.sleep(_SECONDS_AFTER_A_FAULT)
        finally:
            for task in self._opening:
                task.cancel()

    def _begin(self, client: socket.socket) -> None:
        task = asyncio.create_task(self._open(client))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        loop, seconds = asyncio.get_running_loop(), connections.read_timeout(client)
        # The client may leave, stall, or distrust the certificate.
        with suppress(OSError), ExitStack() as until_open:
            until_open.enter_context(client)
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.wait_for(_readable(client), seconds)
            own, peer = client.getsockname()[0], client.getpeername()[0]
            if client.recv(1, socket.MSG_PEEK) == _HANDSHAKE:
                await loop.connect_accepted_socket(
                    self._new_connection, client, ssl=self._context(own), ssl_handshake_timeout=seconds
                )
            else:
                is_local = ip_address(own).is_loopback and ip_address(peer).is_loopback
                await loop.connect_accepted_socket(self._new_connection if is_local else self._refusing, client)
            until_open.pop_all()

    def _refusing(self) -> Connection:
        connection = self._new_connection()
        connection.app = partial(refuse, BatchError("UnsupportedOperation", _ONLY_TLS))
        return connection


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
