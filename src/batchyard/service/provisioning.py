"""Tells the engine which machines are kept and wanted. One that is given back stays until its logs have arrived."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from batchyard.engines.base import Engine
from batchyard.model.protocol.fleet import Fleet, KnownMachine
from batchyard.service.logs import LogService


class Provisioner:
    def __init__(self, engine: Engine, logs: LogService, on_given_back: Callable[[str], None]) -> None:
        self._on_given_back = on_given_back
        self._engine = engine
        self._logs = logs
        self._fleet = Fleet()
        self._leaving: dict[str, tuple[KnownMachine, asyncio.Task[None]]] = {}

    def provide(self, fleet: Fleet) -> None:
        before, self._fleet = self._fleet, fleet
        kept = {machine.name for machine in fleet.machines}
        for name in kept & self._leaving.keys():
            self._leaving.pop(name)[1].cancel()
        for machine in before.machines:
            if machine.name not in kept and self._logs.is_connected(machine.name):
                self._leaving[machine.name] = machine, asyncio.create_task(self._let_go(machine.name))
        self._tell_engine()

    def lost(self, name: str) -> None:
        """Its logs are not waited for any longer."""
        if name in self._leaving:
            self._leaving[name][1].cancel()
            self._give_back(name)

    def close(self) -> None:
        for _, task in self._leaving.values():
            task.cancel()

    async def _let_go(self, name: str) -> None:
        await self._logs.drain(name)
        self._give_back(name)

    def _give_back(self, name: str) -> None:
        del self._leaving[name]
        self._tell_engine()
        self._on_given_back(name)

    def _tell_engine(self) -> None:
        leaving = (machine for machine, _ in self._leaving.values())
        self._engine.provide(replace(self._fleet, machines=(*self._fleet.machines, *leaving)))
