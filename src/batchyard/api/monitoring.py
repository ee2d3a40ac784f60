"""Answers /health and /metrics, and counts every reply. It stands before the gateway, as monitors cannot sign."""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchyard.api.blob.addresses import is_blob_request
from batchyard.model import tokens
from batchyard.model.errors import shorten
from batchyard.service.loop import Service
from batchyard.service.server_log import log

_NEEDS_TOKEN = "Send the token that `batchyard metrics-token` prints, as Authorization: Bearer TOKEN.\n"


@dataclass(frozen=True)
class Monitor:
    app: ASGIApp
    service: Service
    replies: Counter[int] = field(default_factory=Counter)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.replies[message["status"]] += 1
                if message["status"] >= 400 and log.isEnabledFor(logging.DEBUG):
                    _log_refusal(scope, message["status"])
            await send(message)

        is_ours = scope.get("path") in ("/health", "/metrics") and not is_blob_request(scope)
        app = await self._answer(scope) if is_ours else self.app
        await app(scope, receive, count_and_send)

    async def _answer(self, scope: Scope) -> Response:
        if scope["method"] not in ("GET", "HEAD"):
            return PlainTextResponse("It takes GET.\n", 405, {"allow": "GET, HEAD"})
        return await self._health() if scope["path"] == "/health" else await self._metrics(Headers(scope=scope))

    async def _health(self) -> Response:
        await self.service.check_agent()
        problems = self.service.problems
        body = {"status": "unhealthy", "problems": problems} if problems else {"status": "ok"}
        return JSONResponse(body, 503 if problems else 200, {"cache-control": "no-store"})

    async def _metrics(self, headers: Headers) -> Response:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        caller = self.service.users.bearer_of(token.strip()) if scheme.lower() == "bearer" else None
        if caller is None or caller.scope != tokens.METRICS_SCOPE or not caller.user.is_admin:
            return PlainTextResponse(_NEEDS_TOKEN, 401, {"www-authenticate": "Bearer"})
        # Most servers are never scraped, and need not load Prometheus's library.
        from batchyard.api.metrics import read_machines, scrape

        machines = await read_machines(self.service)
        return await asyncio.to_thread(scrape, self.service, machines, dict(self.replies), headers.get("accept", ""))


def _log_refusal(scope: Scope, status: int) -> None:
    """Neither the query nor the headers, which may hold credentials."""
    client = scope["client"][0] if scope.get("client") else "unknown"
    log.debug("Refused %s %r from %s with %d.", scope["method"], shorten(scope["path"]), client, status)
