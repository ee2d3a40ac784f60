"""Stands between the service and its engine."""

import asyncio
from collections.abc import Sequence

from batchyard.engines.base import Engine, Listener
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import Fleet, HostInfo
from batchyard.model.protocol.messages import Command, Hello, Measure, Measured, Report
from batchyard.testing.clock import VirtualClock


class EngineProxy:
    """An engine to the service, and a listener to the engine. It puts reports into the account's time."""

    _listener: Listener

    def __init__(self, engine: Engine, clock: VirtualClock) -> None:
        self._engine = engine
        self._clock = clock
        # Set by each batch of reports, once the service has queued it.
        self.has_reported = asyncio.Event()
        # The core keeps no note of a Measure, as it never waits for the answer.
        self.awaits_reading = False

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        await self._engine.start(self)

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        self.awaits_reading |= any(isinstance(command, Measure) for command in commands)
        self._engine.send(machine, commands)

    def reported(self, machine: str, reports: list[Report]) -> None:
        self.awaits_reading &= not any(isinstance(report, Measured | Hello) for report in reports)
        self._listener.reported(machine, [self._clock.translate(report) for report in reports])
        self.has_reported.set()

    def disconnected(self, machine: str) -> None:
        self._listener.disconnected(machine)

    def lost(self, machine: str) -> None:
        self._listener.lost(machine)

    def provide(self, fleet: Fleet) -> None:
        self._engine.provide(fleet)

    async def hosts(self) -> list[HostInfo]:
        return await self._engine.hosts()

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        return await self._engine.ask(machine, request)

    async def stop(self, *, keep_tasks: bool) -> None:
        await self._engine.stop(keep_tasks=keep_tasks)

    def force_stop(self) -> None:
        self._engine.force_stop()
