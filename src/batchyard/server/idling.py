"""What only a background server does: it notes when its pause is lifted, and leaves when it is not needed."""

import asyncio
import os
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchyard.client.datadir import DataDirectory
from batchyard.core.activity import is_idle
from batchyard.model.errors import BatchError
from batchyard.server.http.connections import refuse
from batchyard.service.loop import Service
from batchyard.service.server_log import log

_CHECKS_PER_IDLE_TIME = 10
_MOST_SECONDS_BETWEEN_CHECKS = 30
# Logs that take longer than this to arrive count as work.
_SECONDS_FOR_LOGS = 1


class IdleWatch:
    """Stands before the application, as an open request is a use of the server."""

    def __init__(self, app: ASGIApp, service: Service, data: DataDirectory) -> None:
        self._app, self._service, self._data = app, service, data
        self._lock = data.lock.stat()
        self._open_requests = 0
        self._last_used = time.monotonic()
        self._is_paused = service.is_paused
        self._is_leaving = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def lift_stop_and_send(message: Message) -> None:
            # Before the reply, so that no crash can bring back a pause that a client has seen lifted.
            if self._is_paused and not self._service.is_paused:
                self._data.stop_mark.unlink(missing_ok=True)
                self._is_paused = False
            await send(message)

        if self._is_leaving:
            # A command that got an answer now would find nobody at its next request.
            return await refuse(BatchError("ServerBusy", "It is stopping."), scope, receive, send)
        self._open_requests += 1
        try:
            await self._app(scope, receive, lift_stop_and_send)
        finally:
            self._open_requests -= 1
            self._last_used = time.monotonic()

    async def stop_when_idle(self, seconds: float, stop: asyncio.Event) -> None:
        await self._service.ready.wait()
        self._last_used = time.monotonic()
        while time.monotonic() - self._last_used < seconds:
            await asyncio.sleep(min(seconds / _CHECKS_PER_IDLE_TIME, _MOST_SECONDS_BETWEEN_CHECKS))
            self._die_if_removed()
            if not await self._has_no_work() or self._open_requests:
                self._last_used = time.monotonic()
        log.info("Stopping, as there has been nothing to do for %g seconds.", seconds)
        self._is_leaving = True
        stop.set()

    async def _has_no_work(self) -> bool:
        try:
            return await self._service.apply(is_idle) and await self._service.logs.catch_up([None], _SECONDS_FOR_LOGS)
        except BatchError:
            return False

    def _die_if_removed(self) -> None:
        """Nobody could find or stop this server, and a clean stop would write to whatever now has the path."""
        with suppress(OSError):
            if not (self._data.lock.exists() and os.path.samestat(self._data.lock.stat(), self._lock)):
                log.error("The data directory was removed or moved, so the server exits.")
                os._exit(1)
