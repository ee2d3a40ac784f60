"""An engine that calls Ray from its own process. Each host that it takes has a named actor, and is one machine.

A host is a Ray node, which never returns once Ray has declared it dead. A machine is the directory that such nodes
serve one after another, and it is lost only when its lease says so.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.ray.calls import FAULTS, POLL_SECONDS, call, off_loop
from batchyard.engines.ray.control_store import ControlStore
from batchyard.engines.ray.driver.cluster import RayCluster, actor_name
from batchyard.engines.ray.driver.connection import HostConnection
from batchyard.engines.ray.driver.search import HostSearch, unmet
from batchyard.engines.ray.frames import DriverSettings
from batchyard.engines.ray.hosts import Host, fetch_hosts
from batchyard.engines.ray.leases import LeaseTable, LeaseWatch
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import Fleet, HostInfo, KnownMachine, Shape
from batchyard.model.protocol.messages import Command, Hello, Report

log = logging.getLogger(__name__)

_HOST_POLL_SECONDS = 0.5
# On a shared cluster: how long to wait for other work to leave a host, and how long to look elsewhere after that.
_ARRIVAL_SECONDS = 60.0
_AVOIDANCE_SECONDS = 120.0


class DirectEngine:
    def __init__(self, settings: DriverSettings) -> None:
        self._settings = settings
        self._cluster = RayCluster(f"batchyard-{settings.cluster_id}", settings.shared)
        self._listener: Listener | None = None
        self._own_host = ""
        self._owns_session = False
        self._known: dict[str, KnownMachine] = {}
        self._wanted: tuple[Shape, ...] = ()
        # By host, and the one that speaks for each machine.
        self._connections: dict[str, HostConnection] = {}
        self._speakers: dict[str, HostConnection] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        # The hosts that this process has taken at some time, and until when some of them are not taken again.
        self._tried: set[str] = set()
        self._avoided: dict[str, float] = {}
        self._search = HostSearch()
        self._lease_table: LeaseTable | None = None
        self._lease_watch = LeaseWatch()
        self._forgotten: set[str] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._forced = asyncio.Event()

    async def start(self, listener: Listener) -> None:
        try:
            await off_loop(self._join_ray)
            self._cluster.hosts = await fetch_hosts()
        except (*FAULTS, RuntimeError) as fault:
            raise EngineError(f"Cannot join the Ray cluster at {self._settings.address}: {fault}") from fault
        self._listener = listener

    def provide(self, fleet: Fleet) -> None:
        if self._listener is None:
            return
        earlier, self._known = self._known, {machine.name: machine for machine in fleet.machines}
        self._wanted = fleet.wanted
        for name in earlier.keys() - self._known.keys():
            self._forgotten.add(name)
            if connection := self._speakers.get(name):
                self._give_back(connection, erases=True)
        # Only now can a Hello be answered, or an actor be known to be unwanted.
        self._watcher = self._watcher or asyncio.create_task(self._watch())

    def is_stranded(self) -> bool:
        """Whether the Ray node through which this process works has gone, which no driver recovers from."""
        return not self._cluster.is_alive(self._own_host)

    async def hosts(self) -> list[HostInfo]:
        return self.list_hosts()

    def list_hosts(self) -> list[HostInfo]:
        """As last fetched, so that it answers while the head is away. A machine is listed once, at its latest host."""
        latest = {name: known.host for name, known in self._known.items()}
        latest |= {name: connection.host.id for name, connection in self._speakers.items()}
        machines = {host: name for name, host in latest.items()}
        replaced = {known.host for known in self._known.values()} - machines.keys()
        return [
            HostInfo(
                host=host.id,
                hostname=host.name,
                address=host.address,
                alive=host.alive,
                cores=host.cores,
                gpus=host.gpus,
                labels=host.users_labels,
                machine=machines.get(host.id),
            )
            for host in sorted(self._cluster.hosts.values(), key=lambda host: (host.name, host.address, host.id))
            if host.id in machines or (self._is_usable(host) and host.id not in replaced)
        ]

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        if connection := self._speakers.get(machine):
            connection.send(commands)

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if connection := self._speakers.get(machine):
            return await connection.ask(request)
        raise MachineUnreachableError(machine)

    async def stop(self, *, keep_tasks: bool) -> None:
        """The actors stay either way, as their machines still have nodes and files."""
        self._listener = None
        connections, self._connections, self._speakers = list(self._connections.values()), {}, {}
        if self._watcher is not None:
            self._watcher.cancel()
        for connection in connections:
            connection.close()
        if not keep_tasks:
            await asyncio.gather(*map(self._shut_down, connections))
        with suppress(*FAULTS):
            await asyncio.wait_for(self._search.advance(Counter(), ()), POLL_SECONDS)
        if self._removals:
            for late in (await asyncio.wait(self._removals.values(), timeout=POLL_SECONDS))[1]:
                late.cancel()
        if self._lease_table is not None:
            self._lease_table.close()
        if self._owns_session:
            self._owns_session = False
            with suppress(TimeoutError):
                await asyncio.wait_for(off_loop(ray.shutdown), POLL_SECONDS)

    def force_stop(self) -> None:
        self._forced.set()

    def reported(self, machine: str, reports: list[Report]) -> None:
        if isinstance(reports[0], Hello):
            self._lease_watch.heard(machine)
            self._forgotten.discard(machine)
        if self._listener is not None:
            self._listener.reported(machine, reports)

    def disconnected(self, machine: str) -> None:
        if self._listener is not None:
            self._listener.disconnected(machine)

    def lost(self, machine: str) -> None:
        log.warning("Machine %s is lost: its lease has run out.", machine)
        if connection := self._speakers.get(machine):
            connection.start_over()
        if self._listener is not None:
            self._listener.lost(machine)

    def _join_ray(self) -> None:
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
        context = ray.get_runtime_context()
        self._own_host = context.get_node_id()
        self._lease_table = LeaseTable(ControlStore.from_environment(context.gcs_address), self._cluster.namespace)
        self._lease_table.set_length(self._settings.lease_seconds)

    async def _watch(self) -> None:
        while True:
            try:
                self._cluster.hosts = await fetch_hosts()
                self._follow_hosts(await self._cluster.names())
                await self._declare_losses()
                if self._cluster.shared:
                    await self._take_hosts()
            except (*FAULTS, RuntimeError, EngineError) as fault:
                log.debug("The Ray head does not answer: %s", fault)
            await asyncio.sleep(_HOST_POLL_SECONDS)

    def _follow_hosts(self, actors: set[str]) -> None:
        cluster = self._cluster
        for connection in list(self._connections.values()):
            if not cluster.is_alive(connection.host.id):
                self._drop(connection)
        # On a shared cluster: a machine that is out of reach may be back at its address, with a new Ray node.
        addresses = {host.address for known in self._known.values() if (host := self._silent_host(known))}
        kept = {known.host for known in self._known.values()}
        for host in cluster.hosts.values():
            has_signs = host.id in kept or actor_name(host.id) in actors or host.address in addresses
            if not cluster.shared or (has_signs and host.id not in self._tried):
                self._take(host)
        # These wait for a host that is dead, were given back while Ray was creating them, or are of an earlier release.
        for name in actors.difference(map(actor_name, self._connections)):
            self._remove_actor(name, erases=False)

    def _silent_host(self, known: KnownMachine) -> Host | None:
        if speaker := self._speakers.get(known.name):
            return None if speaker.is_connected else speaker.host
        return None if self._cluster.is_alive(known.host) else self._cluster.hosts.get(known.host)

    async def _declare_losses(self) -> None:
        table, longest = self._lease_table, self._settings.lease_seconds
        assert table is not None
        lengths = {name: max(each.lease_seconds or 0, longest) for name, each in self._known.items() if not each.lost}
        asked = time.monotonic()
        renewals = await off_loop(lambda: table.renewals(lengths))
        for name in self._lease_watch.ended(lengths, renewals, asked=asked, answered=time.monotonic()):
            self.lost(name)
        while self._forgotten and not self._removals:
            await off_loop(partial(table.forget, self._forgotten.pop()))

    async def _take_hosts(self) -> None:
        now, kept = time.monotonic(), {known.host for known in self._known.values()}
        arriving = []
        for host, connection in list(self._connections.items()):
            if host in kept or connection.machine in self._known:
                continue
            is_late = not connection.is_connected and now - connection.began > _ARRIVAL_SECONDS
            if is_late or connection.is_incompatible:
                self._avoided[host] = math.inf if connection.is_incompatible else now + _AVOIDANCE_SECONDS
                self._give_back(connection, erases=False)
            else:
                arriving.append(connection.host)
        self._avoided = {host: end for host, end in self._avoided.items() if end > now and self._cluster.is_alive(host)}
        needs = unmet(self._wanted, self._cluster.hosts.values(), arriving)
        if found := await self._search.advance(needs, {*self._connections, *self._avoided}):
            self._cluster.hosts = await fetch_hosts()
            for host in found & self._cluster.hosts.keys():
                self._take(self._cluster.hosts[host])

    def _is_usable(self, host: Host) -> bool:
        return host.alive and self._cluster.takes_work(host)

    def _take(self, host: Host) -> None:
        if self._is_usable(host) and host.id not in self._connections and actor_name(host.id) not in self._removals:
            self._tried.add(host.id)
            self._connections[host.id] = HostConnection(host, self._cluster, self, self._admit)

    def _admit(self, connection: HostConnection) -> None:
        """Ray may still list a machine's last host, but only one actor at a time can hold its directory."""
        other = self._speakers.get(connection.machine, connection)
        if other is not connection:
            if other.is_connected and other.host.address != connection.host.address:
                raise EngineError(
                    f"It has the same machine name as {other.host.name} at {other.host.address}. "
                    "If its directory is a copy, remove that and join again."
                )
            other.start_over()
        self._stop_listening_to(connection)
        self._speakers[connection.machine] = connection

    def _drop(self, connection: HostConnection) -> None:
        connection.hang_up()
        del self._connections[connection.host.id]
        self._stop_listening_to(connection)

    def _stop_listening_to(self, connection: HostConnection) -> None:
        self._speakers = {name: each for name, each in self._speakers.items() if each is not connection}

    def _give_back(self, connection: HostConnection, *, erases: bool) -> None:
        self._drop(connection)
        self._remove_actor(actor_name(connection.host.id), erases=erases)

    def _remove_actor(self, name: str, *, erases: bool) -> None:
        async def remove() -> None:
            with suppress(*FAULTS):
                actor = await self._cluster.find(name)
                # If this fails, the agent ends with its lease.
                with suppress(*FAULTS):
                    await (call(actor.erase) if erases else call(actor.vacate, seconds=POLL_SECONDS))
                await self._cluster.kill(actor)

        if name not in self._removals:
            self._removals[name] = asyncio.create_task(remove())
            self._removals[name].add_done_callback(lambda _: self._removals.pop(name))

    async def _shut_down(self, connection: HostConnection) -> None:
        async def pass_on_force_stop(actor: Any) -> None:
            await self._forced.wait()
            with suppress(*FAULTS):
                await call(actor.hurry)

        host = connection.host
        try:
            actor = connection.actor or await asyncio.wait_for(self._cluster.find(actor_name(host.id)), POLL_SECONDS)
            forcing = asyncio.create_task(pass_on_force_stop(actor))
            try:
                if not await call(actor.dismiss):
                    log.warning("Waiting for the tasks on %s to end. Signal again to cut their grace.", host.name)
                    while not await call(actor.dismiss):
                        pass
            finally:
                forcing.cancel()
        except FAULTS:
            log.error("The host %s is out of reach, so its tasks may run until its lease ends.", host.name)
