"""Tells the engine which machines are wanted. One that no longer is stays until its logs have arrived."""

import asyncio
from collections.abc import Sequence

from batchyard.engines.base import Engine
from batchyard.model.protocol.fleet import MachineRequest
from batchyard.service.logs import LogService

_SECONDS_FOR_LOGS = 120


class Provisioner:
    def __init__(self, engine: Engine, logs: LogService) -> None:
        self._engine = engine
        self._logs = logs
        self._wanted: dict[str, MachineRequest] = {}
        self._leaving: dict[MachineRequest, asyncio.Task[None]] = {}

    def provide(self, requests: Sequence[MachineRequest]) -> None:
        before, self._wanted = self._wanted, {request.name: request for request in requests}
        for name, request in before.items():
            if name not in self._wanted and self._logs.is_connected(name):
                self._leaving[request] = asyncio.create_task(self._let_go(request))
        self._tell_engine()

    def close(self) -> None:
        for task in self._leaving.values():
            task.cancel()

    async def _let_go(self, request: MachineRequest) -> None:
        await self._logs.catch_up([request.name], _SECONDS_FOR_LOGS)
        del self._leaving[request]
        self._tell_engine()
        self._logs.disconnect(request.name)

    def _tell_engine(self) -> None:
        self._engine.provide([*self._wanted.values(), *self._leaving])
