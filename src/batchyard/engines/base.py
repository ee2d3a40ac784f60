"""The interface behind which an engine keeps its agents."""

from collections.abc import Sequence
from typing import Protocol

from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import Fleet, HostInfo
from batchyard.model.protocol.messages import Command, Report


class EngineError(Exception):
    """The engine cannot start; the message says why."""


class MachineUnreachableError(ConnectionError):
    def __init__(self, machine: str) -> None:
        super().__init__(f"The machine {machine!r} is out of reach.")


class Listener(Protocol):
    def reported(self, machine: str, reports: list[Report]) -> None:
        """A batch arrived. The first of each connection begins with Hello, which may be from a new machine."""

    def disconnected(self, machine: str) -> None: ...

    def lost(self, machine: str) -> None:
        """All that the machine ran has surely stopped. A later Hello brings it back. Safe to repeat."""


class Engine(Protocol):
    async def start(self, listener: Listener) -> None:
        """Start or rejoin the agents. The engine then reconnects to them, and restarts them, by itself."""

    def provide(self, fleet: Fleet) -> None:
        """The machines to keep, and those to look for. The first call follows `start`."""

    async def hosts(self) -> list[HostInfo]: ...

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        """Drops the commands if the machine is out of reach; its next Hello shows what it missed."""

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        """Raises ConnectionError if the machine is out of reach."""

    async def stop(self, *, keep_tasks: bool) -> None:
        """Unless tasks are kept, return only when the agents and all their processes are gone."""

    def force_stop(self) -> None:
        """Cut short the grace that launches have in a stop, whether it has begun or is yet to."""
