"""Keeps clients that stall, vanish or crowd in from using up the server's descriptors."""

import asyncio
import logging
import resource
import socket
import uuid
from contextlib import suppress
from functools import partial

from starlette.types import Receive, Scope, Send

from batchyard.api.http.replies import error_reply
from batchyard.model.errors import BatchError
from batchyard.server.http.heads import BoundedHeads

log = logging.getLogger(__name__)

# For the whole head of a request, and for each pause in its body.
READ_TIMEOUT_SECONDS = 60.0
# For a client that takes none of what it is sent, or whose machine is gone.
WRITE_TIMEOUT_SECONDS = 600
_REFUSED_READ_TIMEOUT_SECONDS = 1.0
_SECONDS_BETWEEN_WARNINGS = 60
# No connection may keep one of these. They are for the database, stored files and the agent.
_RESERVED_DESCRIPTORS = 64
_WANTED_DESCRIPTORS = 65536


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED_DESCRIPTORS)), hard))


def _is_reserved(sock: socket.socket) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Linux gives out the lowest free number, so all below this one are taken.
    return sock.fileno() >= limit - min(_RESERVED_DESCRIPTORS, limit // 4)


def read_timeout(sock: socket.socket) -> float:
    return _REFUSED_READ_TIMEOUT_SECONDS if _is_reserved(sock) else READ_TIMEOUT_SECONDS


class Connection(BoundedHeads):
    # Since when the client has owed us more of a request. None between requests, and while we answer one.
    _awaited_since: float | None = None
    _timer: asyncio.TimerHandle | None = None
    _is_refused = False
    _next_warning = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # It may be closed already.
        with suppress(OSError):
            sock = transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, WRITE_TIMEOUT_SECONDS * 1000)
            if _is_reserved(sock):
                self._mark_refused()
        self._await_client()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.stop_waiting()

    def stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._awaited_since is None:
            self._await_client()
        super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_client()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._await_client()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._awaited_since = None

    @property
    def _timeout(self) -> float:
        return _REFUSED_READ_TIMEOUT_SECONDS if self._is_refused else READ_TIMEOUT_SECONDS

    def _await_client(self) -> None:
        """One timer serves many requests, as setting one for each would cost more."""
        self._awaited_since = self.loop.time()
        self._timer = self._timer or self.loop.call_later(self._timeout, self._check_on_client)

    def _check_on_client(self) -> None:
        self._timer = None
        if self._awaited_since is None:
            return
        if self.flow.read_paused:
            self._await_client()
        elif (left := self._awaited_since + self._timeout - self.loop.time()) > 0:
            self._timer = self.loop.call_later(left, self._check_on_client)
        else:
            self.transport.abort()

    def _mark_refused(self) -> None:
        self._is_refused, self.app = (
            True,
            partial(refuse, BatchError("ServerBusy", "It is near its limit of open files.")),
        )
        if self.loop.time() >= Connection._next_warning:
            Connection._next_warning = self.loop.time() + _SECONDS_BETWEEN_WARNINGS
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            log.warning("New connections are refused: the server is near its limit of %d open files.", limit)


async def refuse(error: BatchError, scope: Scope, receive: Receive, send: Send) -> None:
    request_id = str(uuid.uuid4())
    reply = error_reply(error, request_id, "")
    reply.headers.update({"connection": "close", "request-id": request_id})
    await reply(scope, receive, send)
