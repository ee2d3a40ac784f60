"""An engine that calls Ray from its own process. Each machine that is asked for is a named actor on one host."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray

from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.ray.calls import FAULTS, POLL_SECONDS, call, off_loop
from batchyard.engines.ray.driver.cluster import RayCluster
from batchyard.engines.ray.driver.connection import MachineConnection
from batchyard.engines.ray.frames import DriverSettings
from batchyard.engines.ray.hosts import fetch_hosts
from batchyard.host.lease import MARGIN_SECONDS
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import HostInfo, MachineRequest
from batchyard.model.protocol.messages import Command

log = logging.getLogger(__name__)

_HOST_POLL_SECONDS = 0.5


class DirectEngine:
    def __init__(self, settings: DriverSettings) -> None:
        self._settings = settings
        self._cluster = RayCluster(f"batchyard-{settings.cluster_id}", settings.shared)
        self._listener: Listener | None = None
        self._own_host = ""
        self._owns_session = False
        self._connections: dict[str, MachineConnection] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        # When each machine's host was first found dead or unknown, and the machines that have been declared lost.
        self._absent_since: dict[str, float] = {}
        self._lost: set[str] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._forced = asyncio.Event()

    async def start(self, listener: Listener) -> None:
        try:
            await off_loop(self._connect)
            self._cluster.hosts = await fetch_hosts()
        except (*FAULTS, RuntimeError) as fault:
            raise EngineError(f"Cannot join the Ray cluster at {self._settings.address}: {fault}") from fault
        self._listener = listener

    def provide(self, requests: Sequence[MachineRequest]) -> None:
        if self._listener is None:
            return
        lease_seconds = self._settings.lease_seconds
        wanted = {request.name: request for request in requests}
        self._lost &= wanted.keys()
        for name in self._connections.keys() - wanted.keys():
            self._give_up(name)
        for name, request in wanted.items():
            if name not in self._connections and name not in self._lost:
                self._connections[name] = MachineConnection(request, self._cluster, self._listener, lease_seconds)
        # Only now can an actor be known to be unwanted.
        self._watcher = self._watcher or asyncio.create_task(self._watch(self._listener))

    def is_stranded(self) -> bool:
        """Whether the Ray node through which this process works has gone, which no driver recovers from."""
        return not self._cluster.is_alive(self._own_host)

    async def hosts(self) -> list[HostInfo]:
        return self.list_hosts()

    def list_hosts(self) -> list[HostInfo]:
        """As last fetched, so that it answers while the head is away. A dead host is listed until it rejoins."""
        cluster = self._cluster
        living = {host.address for host in cluster.hosts.values() if host.alive and cluster.takes_work(host)}
        listed = {
            host.id if host.alive or host.id in cluster.claims else host.address: host
            for host in cluster.hosts.values()
            if host.id in cluster.claims or (cluster.takes_work(host) and (host.alive or host.address not in living))
        }
        return [
            HostInfo(
                host=host.id,
                hostname=host.name,
                address=host.address,
                alive=host.alive,
                cores=int(host.resources.get("CPU", 0)),
                gpus=int(host.resources.get("GPU", 0)),
                labels={key: value for key, value in host.labels.items() if not key.startswith("ray.io/")},
                machine=cluster.claims.get(host.id),
            )
            for host in sorted(listed.values(), key=lambda host: (host.name, host.address, host.id))
        ]

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        if connection := self._connections.get(machine):
            connection.send(commands)

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if connection := self._connections.get(machine):
            return await connection.ask(request)
        raise MachineUnreachableError(machine)

    async def stop(self, *, keep_tasks: bool) -> None:
        """The actors stay either way, as the pools still have their machines."""
        self._listener = None
        connections, self._connections = list(self._connections.values()), {}
        if self._watcher is not None:
            self._watcher.cancel()
        for connection in connections:
            connection.close()
        if not keep_tasks:
            reachable = [connection for connection in connections if self._cluster.is_alive(connection.host)]
            await asyncio.gather(*map(self._shut_down, reachable))
        if self._removals:
            for late in (await asyncio.wait(self._removals.values(), timeout=POLL_SECONDS))[1]:
                late.cancel()
        if self._owns_session:
            self._owns_session = False
            with suppress(TimeoutError):
                await asyncio.wait_for(off_loop(ray.shutdown), POLL_SECONDS)

    def force_stop(self) -> None:
        self._forced.set()

    def _connect(self) -> None:
        if not ray.is_initialized():
            node_ip = self._settings.node_ip
            # A hidden option, as Ray has no public one. `ray.init` refuses a name that it does not know.
            own_address: dict[str, Any] = {"_node_ip_address": node_ip} if node_ip else {}
            ray.init(
                self._settings.address,
                namespace=self._cluster.namespace,
                log_to_driver=False,
                logging_level=logging.ERROR,
                **own_address,
            )
            self._owns_session = True
        self._own_host = ray.get_runtime_context().get_node_id()

    async def _watch(self, listener: Listener) -> None:
        while True:
            try:
                self._cluster.hosts = await fetch_hosts()
                self._declare_losses(listener)
                # These were left by an earlier server, or were given up while Ray was still creating them.
                for name in await self._cluster.names() - self._connections.keys():
                    self._remove_actor(name, may_have_agent=name not in self._lost)
            except (*FAULTS, RuntimeError) as fault:
                log.debug("The Ray head does not answer: %s", fault)
            await asyncio.sleep(_HOST_POLL_SECONDS)

    def _declare_losses(self, listener: Listener) -> None:
        now = time.monotonic()
        self._absent_since = {
            name: self._absent_since.get(name, now)
            for name, connection in self._connections.items()
            if connection.host and not self._cluster.is_alive(connection.host)
        }
        for name, since in self._absent_since.items():
            if name in self._connections and now - since > self._connections[name].lease_seconds + MARGIN_SECONDS:
                log.warning("Machine %s is lost: its host is gone, and its lease has run out.", name)
                self._lost.add(name)
                self._give_up(name)
                listener.lost(name)

    def _give_up(self, name: str) -> None:
        connection = self._connections.pop(name)
        connection.close()
        self._remove_actor(name, may_have_agent=connection.actor is not None)

    def _remove_actor(self, name: str, *, may_have_agent: bool) -> None:
        async def remove() -> None:
            with suppress(*FAULTS):
                actor = await self._cluster.find(name)
                if may_have_agent:
                    # If this fails, the agent ends with its lease.
                    with suppress(*FAULTS):
                        await call(actor.vacate, seconds=POLL_SECONDS)
                await self._cluster.kill(actor)

        if name not in self._removals:
            self._removals[name] = asyncio.create_task(remove())
            self._removals[name].add_done_callback(lambda _: self._removals.pop(name))

    async def _shut_down(self, connection: MachineConnection) -> None:
        async def pass_on_force_stop(actor: Any) -> None:
            await self._forced.wait()
            with suppress(*FAULTS):
                await call(actor.hurry)

        try:
            actor = connection.actor or await asyncio.wait_for(self._cluster.find(connection.name), POLL_SECONDS)
            forcing = asyncio.create_task(pass_on_force_stop(actor))
            try:
                if not await call(actor.dismiss):
                    log.warning("Waiting for the tasks on %s to end. Signal again to cut their grace.", connection.name)
                    while not await call(actor.dismiss):
                        pass
            finally:
                forcing.cancel()
        except FAULTS:
            log.error("Machine %s is out of reach, so its tasks may run until its lease ends.", connection.name)
