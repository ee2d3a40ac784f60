"""Keeps an actor on one host, and stays connected to the agent behind it."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from batchyard.backoff import delays
from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.ray.calls import FAULTS, call
from batchyard.engines.ray.driver.cluster import RayCluster
from batchyard.engines.ray.driver.stream import OPENING_SECONDS, Stream
from batchyard.engines.ray.host.actor import installed_version
from batchyard.engines.ray.hosts import Host
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.messages import Command, Report

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0


class HostConnection:
    """`admit` is called once the machine's name is known, and raises EngineError if this host may not speak for it."""

    def __init__(
        self, host: Host, cluster: RayCluster, listener: Listener, admit: Callable[["HostConnection"], None]
    ) -> None:
        self.host = host
        self.began = time.monotonic()
        # Empty until the actor has told it.
        self.machine = ""
        # Set while an actor is known to run this server's version on the host.
        self.actor: Any = None
        self.is_connected = False
        self.is_incompatible = False
        self._cluster = cluster
        self._listener = listener
        self._admit = admit
        self._stream: Stream | None = None
        self._last_problem = ""
        self._task = asyncio.create_task(self._supervise())

    def send(self, commands: Sequence[Command]) -> None:
        if self.is_connected and self._stream is not None:
            self._stream.send(commands)

    async def ask(self, request: FileRequest) -> FileReply:
        if not self.is_connected or self._stream is None:
            raise MachineUnreachableError(self.machine)
        return await self._stream.ask(request)

    def close(self) -> None:
        """The listener hears nothing more. The actor stays."""
        self.is_connected, self._stream = False, None
        self._task.cancel()

    def hang_up(self) -> None:
        """Close, and tell the listener."""
        self._receive(None)
        self.close()

    def start_over(self) -> None:
        """Drop the reports that are on their way."""
        self.hang_up()
        if not self.is_incompatible:
            self._task = asyncio.create_task(self._supervise())

    async def _supervise(self) -> None:
        pauses = delays(_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
        while not self.is_incompatible:
            began = time.monotonic()
            try:
                await self._connect()
            except (EngineError, *FAULTS) as fault:
                self._warn_once(" ".join(str(fault).split()) or "It does not answer.")
            except Exception:
                log.exception("Host %s: the connection failed.", self.host.name)
            self._receive(None)
            if time.monotonic() - began > _LONGEST_BACKOFF_SECONDS:
                pauses = delays(_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
            await asyncio.sleep(next(pauses))

    async def _connect(self) -> None:
        self.actor = None
        actor = await self._cluster.create(self.host)
        if (version := await call(actor.identify, seconds=None)) != installed_version():
            self._refuse(version)
            return
        self.actor = actor
        machine, refusal = await call(actor.introduce, seconds=OPENING_SECONDS)
        if refusal:
            raise EngineError(refusal)
        self.machine = machine
        self._admit(self)
        self._stream = Stream(actor)
        await self._stream.run(self._receive)

    def _refuse(self, version: object) -> None:
        """The actor stays, as it keeps any tasks alive."""
        self.is_incompatible = True
        log.error(
            "The host %s has %s and this server has %s, so it gets no work. "
            "Install the server's version there, and restart its `batchyard join` or its Ray node.",
            self.host.name,
            version,
            installed_version(),
        )

    def _receive(self, reports: list[Report] | None) -> None:
        if self._stream is None:
            return
        if reports is not None:
            self.is_connected, self._last_problem = True, ""
            self._listener.reported(self.machine, reports)
        elif self.is_connected:
            self.is_connected = False
            self._listener.disconnected(self.machine)

    def _warn_once(self, problem: str) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            log.warning("Host %s: %s", self.host.name, problem)
