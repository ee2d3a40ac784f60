"""Takes connections from the proxies of `batchyard intercept`, and answers on them as one of Azure's hosts."""

import asyncio
import ssl
import uuid
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from batchyard.api.http import interception
from batchyard.api.http.identity import require_live
from batchyard.api.http.replies import error_reply
from batchyard.intercept import names
from batchyard.model import identity
from batchyard.model.errors import BatchError, shorten
from batchyard.server.authority import Authority
from batchyard.server.http.connections import Connection
from batchyard.service.loop import Service

_START_TLS = "batchyard.start_tls"


@dataclass(frozen=True)
class Tunnels:
    """Stands before the application, and answers `names.TUNNEL_ROUTE`. It connects to nothing."""

    app: ASGIApp
    service: Service
    authority: Authority

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != names.TUNNEL_ROUTE:
            return await self.app(scope, receive, send)
        try:
            reply = self._answer(Request(scope))
        except BatchError as error:
            reply = error_reply(error, str(uuid.uuid4()), "")
        return await reply(scope, receive, send)

    def _answer(self, request: Request) -> Response:
        caller = self.service.users.bearer_of(request.headers.get("x-identity-header", ""))
        if caller is None or (holder := identity.holder_of(caller.scope or "")) is None:
            raise BatchError("AuthenticationFailed", "It needs the credential of a program or a job.")
        require_live(holder, self.service)
        if request.method == "GET":
            return Response(self.authority.root, media_type="application/x-pem-file")
        if request.method != "POST" or interception.is_intercepted(request.scope):
            raise BatchError("UnsupportedHttpVerb", "It takes GET, and outside a tunnel POST.")
        host = request.query_params.get("host", "")
        if not names.is_own(host, self.authority.account):
            raise BatchError("Forbidden", f"{shorten(host)!r} is not one of this account's host names.")
        request.scope["state"][_START_TLS] = self.authority.context_for(host)
        return Response()


class TunnelConnection(Connection):
    """After a reply that grants a tunnel, it leaves its transport to a new connection behind TLS."""

    def on_response_complete(self) -> None:
        context = self.scope["state"].get(_START_TLS)
        if context is None or self.transport.is_closing():
            super().on_response_complete()
            return
        self.transport.pause_reading()
        self.stop_waiting()
        task = self.loop.create_task(self._start_tls(context))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _start_tls(self, context: ssl.SSLContext) -> None:
        early = _EarlyData()
        try:
            transport = await self.loop.start_tls(self.transport, early, context, server_side=True)
        except (OSError, RuntimeError):
            # The client left, or does not trust the authority.
            transport = None
        self.connections.discard(self)
        if transport is None or transport.is_closing() or early.is_lost:
            self.transport.abort()
            return
        state: dict[str, Any] = {**self.app_state, interception.STATE: True}
        successor = TunnelConnection(self.config, self.server_state, state, self.loop)
        transport.set_protocol(successor)
        successor.connection_made(transport)
        if early.data:
            successor.data_received(early.data)


class _EarlyData(asyncio.Protocol):
    """A request may arrive before `start_tls` has returned the transport to answer it on."""

    data = b""
    is_lost = False

    def data_received(self, data: bytes) -> None:
        self.data += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
