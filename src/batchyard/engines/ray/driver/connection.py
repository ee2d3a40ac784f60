"""Keeps one requested machine: finds it a host, and stays connected to its actor there."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from batchyard.backoff import delays
from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.ray.calls import FAULTS, call
from batchyard.engines.ray.driver.cluster import RayCluster
from batchyard.engines.ray.driver.stream import Stream
from batchyard.engines.ray.host.actor import installed_version
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import MachineRequest
from batchyard.model.protocol.messages import Command, Hello, Report

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0
_PLACEMENT_POLL_SECONDS = 1.0
# On a shared cluster, how long to wait for other work to leave a host before looking for another.
_CROWDED_SECONDS = 30.0


class MachineConnection:
    def __init__(self, request: MachineRequest, cluster: RayCluster, listener: Listener, lease_seconds: float) -> None:
        self.name = request.name
        # Set by the first Hello, for good.
        self.host = request.host
        # Set while an actor is known to run this server's version on the machine's host.
        self.actor: Any = None
        self._vm_size = request.vm_size
        self._cluster = cluster
        self._listener = listener
        self.lease_seconds = request.lease_seconds or lease_seconds
        self._claimed = ""
        self._stream: Stream | None = None
        self._connected = False
        self._last_problem = ""
        self._claim(request.host)
        self._task = asyncio.create_task(self._supervise())

    def send(self, commands: Sequence[Command]) -> None:
        if self._connected and self._stream is not None:
            self._stream.send(commands)

    async def ask(self, request: FileRequest) -> FileReply:
        if not self._connected or self._stream is None:
            raise MachineUnreachableError(self.name)
        return await self._stream.ask(request)

    def close(self) -> None:
        """The listener hears nothing more. The actor stays."""
        self._connected, self._stream = False, None
        self._task.cancel()
        self._claim("")

    async def _supervise(self) -> None:
        pauses = delays(_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
        while True:
            began = time.monotonic()
            try:
                if await self._find_actor():
                    self._stream = Stream(self.actor)
                    await self._stream.run(self.lease_seconds, self._receive)
            except (EngineError, *FAULTS) as fault:
                self._warn_once(" ".join(str(fault).split()) or "It does not answer.")
            except Exception:
                log.exception("Machine %s: the connection failed.", self.name)
            self._receive(None)
            self._claim(self.host)
            if time.monotonic() - began > _LONGEST_BACKOFF_SECONDS:
                pauses = delays(_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
            await asyncio.sleep(next(pauses))

    async def _find_actor(self) -> bool:
        self.actor = None
        if self.host and (not self._cluster.is_alive(self.host) or self.host in self._cluster.incompatible):
            return False
        demand = self._demand()
        actor = await self._cluster.create(self.name, demand)
        if identity := await self._placed(actor, demand):
            host, hostname, version, holds_host = identity
            if version != installed_version():
                self._refuse(host, hostname, version)
                if host == self.host:
                    return False  # Its actor keeps the tasks alive.
            # When an actor dies, Ray may give its host to one that waits. That one has to make way.
            elif self._cluster.claims.get(host, self.name) == self.name and self.host in ("", host):
                self._claim(host)
                if holds_host:
                    self.actor = actor
                    return True
                await self._cluster.kill(actor)
                return await self._find_actor()
        await self._cluster.kill(actor)
        return False

    async def _placed(self, actor: Any, demand: dict[str, Any]) -> Any:
        """The actor's identity once it runs, or None if it should no longer wait for what it asked for."""
        identity = asyncio.create_task(call(actor.identify, seconds=None))
        began = time.monotonic()
        try:
            while not (await asyncio.wait([identity], timeout=_PLACEMENT_POLL_SECONDS))[0]:
                crowded = self._claimed and time.monotonic() - began > _CROWDED_SECONDS
                if not self.host and (crowded or self._demand() != demand):
                    return None
            return identity.result()
        finally:
            identity.cancel()

    def _demand(self) -> dict[str, Any]:
        return self._cluster.demand(self._vm_size, self._claimed)

    def _claim(self, host: str) -> None:
        with suppress(KeyError):
            del self._cluster.claims[self._claimed]
        self._claimed = host
        if host:
            self._cluster.claims[host] = self.name

    def _refuse(self, host: str, hostname: str, version: str) -> None:
        if host not in self._cluster.incompatible:
            self._cluster.incompatible.add(host)
            log.error(
                "The host %s has %s and this server has %s, so it gets no work. "
                "Install the server's version there, and restart its `batchyard join` or its Ray node.",
                hostname,
                version,
                installed_version(),
            )

    def _receive(self, reports: list[Report] | None) -> None:
        if self._stream is None:
            return
        if reports is None:
            if self._connected:
                self._connected = False
                self._listener.disconnected(self.name)
            return
        self.host, self._connected, self._last_problem = self._claimed, True, ""
        self._listener.reported(
            self.name, [replace(each, host=self.host) if isinstance(each, Hello) else each for each in reports]
        )

    def _warn_once(self, problem: str) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            host = self._cluster.hosts.get(self._claimed)
            log.warning("Machine %s%s: %s", self.name, f" on {host.name}" if host else "", problem)
