"""An engine that calls Ray from its own process. Each machine that is asked for is a named actor on one host."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray

from batchyard.engines.base import EngineError, Listener
from batchyard.engines.ray.calls import FAULTS, POLL_SECONDS, call, off_loop
from batchyard.engines.ray.driver.cluster import Cluster
from batchyard.engines.ray.driver.connection import Keeper
from batchyard.engines.ray.hosts import take_census
from batchyard.host.lease import MARGIN_SECONDS
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import HostInfo, MachineRequest
from batchyard.model.protocol.messages import Command

log = logging.getLogger(__name__)

_CENSUS_SECONDS = 0.5


class DirectEngine:
    """`shared` means that the cluster runs other work too, so that hosts are reserved by their CPUs and GPUs."""

    def __init__(
        self, *, address: str, node_ip: str | None, cluster_id: str, lease_seconds: float, shared: bool
    ) -> None:
        self._address = address
        self._node_ip = node_ip
        self._lease_seconds = lease_seconds
        self._cluster = Cluster(f"batchyard-{cluster_id}", shared)
        self._listener: Listener | None = None
        self._own_host = ""
        self._owns_connection = False
        self._keepers: dict[str, Keeper] = {}
        self._retirements: dict[str, asyncio.Task[None]] = {}
        # When each machine's host was first found dead or unknown, and the machines that have been declared lost.
        self._absent_since: dict[str, float] = {}
        self._lost: set[str] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._hurried = asyncio.Event()

    async def start(self, listener: Listener) -> None:
        try:
            await off_loop(self._connect)
            self._cluster.hosts = await take_census()
        except (*FAULTS, RuntimeError) as fault:
            raise EngineError(f"Cannot join the Ray cluster at {self._address}: {fault}") from fault
        self._listener = listener

    def provide(self, requests: Sequence[MachineRequest]) -> None:
        if self._listener is None:
            return
        wanted = {request.name: request for request in requests}
        self._lost &= wanted.keys()
        for name in self._keepers.keys() - wanted.keys():
            self._give_up(name)
        for name, request in wanted.items():
            if name not in self._keepers and name not in self._lost:
                self._keepers[name] = Keeper(request, self._cluster, self._listener, self._lease_seconds)
        # Only now can an actor be known to be unwanted.
        self._watcher = self._watcher or asyncio.create_task(self._watch(self._listener))

    def is_stranded(self) -> bool:
        """Whether the Ray node through which this process works has gone, which no driver recovers from."""
        return not self._cluster.is_alive(self._own_host)

    async def hosts(self) -> list[HostInfo]:
        return self.list_hosts()

    def list_hosts(self) -> list[HostInfo]:
        """From the last census, so that it answers while the head is away. A dead host is listed until it rejoins."""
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
        if keeper := self._keepers.get(machine):
            keeper.send(commands)

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if keeper := self._keepers.get(machine):
            return await keeper.ask(request)
        raise ConnectionError(f"The machine {machine!r} is out of reach.")

    async def stop(self, *, keep_tasks: bool) -> None:
        """The actors stay either way, as the pools still have their machines."""
        self._listener = None
        keepers, self._keepers = list(self._keepers.values()), {}
        if self._watcher is not None:
            self._watcher.cancel()
        for keeper in keepers:
            keeper.close()
        if not keep_tasks:
            await asyncio.gather(*(self._dismiss(keeper) for keeper in keepers if self._cluster.is_alive(keeper.host)))
        if self._retirements:
            for late in (await asyncio.wait(self._retirements.values(), timeout=POLL_SECONDS))[1]:
                late.cancel()
        if self._owns_connection:
            self._owns_connection = False
            with suppress(TimeoutError):
                await asyncio.wait_for(off_loop(ray.shutdown), POLL_SECONDS)

    def hurry(self) -> None:
        self._hurried.set()

    def _connect(self) -> None:
        if not ray.is_initialized():
            own_address: dict[str, Any] = {"_node_ip_address": self._node_ip} if self._node_ip else {}
            ray.init(
                self._address,
                namespace=self._cluster.namespace,
                log_to_driver=False,
                logging_level=logging.ERROR,
                **own_address,
            )
            self._owns_connection = True
        self._own_host = ray.get_runtime_context().get_node_id()

    async def _watch(self, listener: Listener) -> None:
        while True:
            try:
                self._cluster.hosts = await take_census()
                self._declare_losses(listener)
                # These were left by an earlier server, or were given up while Ray was still creating them.
                for name in await self._cluster.names() - self._keepers.keys():
                    self._retire(name, may_have_agent=name not in self._lost)
            except (*FAULTS, RuntimeError) as fault:
                log.debug("The Ray head does not answer: %s", fault)
            await asyncio.sleep(_CENSUS_SECONDS)

    def _declare_losses(self, listener: Listener) -> None:
        now = time.monotonic()
        self._absent_since = {
            name: self._absent_since.get(name, now)
            for name, keeper in self._keepers.items()
            if keeper.host and not self._cluster.is_alive(keeper.host)
        }
        for name, since in self._absent_since.items():
            if name in self._keepers and now - since > self._keepers[name].lease_seconds + MARGIN_SECONDS:
                log.warning("Machine %s is lost: its host is gone, and its lease has run out.", name)
                self._lost.add(name)
                self._give_up(name)
                listener.lost(name)

    def _give_up(self, name: str) -> None:
        keeper = self._keepers.pop(name)
        keeper.close()
        self._retire(name, may_have_agent=keeper.actor is not None)

    def _retire(self, name: str, *, may_have_agent: bool) -> None:
        async def retire() -> None:
            with suppress(*FAULTS):
                actor = await self._cluster.find(name)
                if may_have_agent:
                    # If this fails, the agent ends with its lease.
                    with suppress(*FAULTS):
                        await call(actor.vacate, seconds=POLL_SECONDS)
                await self._cluster.kill(actor)

        if name not in self._retirements:
            self._retirements[name] = asyncio.create_task(retire())
            self._retirements[name].add_done_callback(lambda _: self._retirements.pop(name))

    async def _dismiss(self, keeper: Keeper) -> None:
        async def pass_on_hurry(actor: Any) -> None:
            await self._hurried.wait()
            with suppress(*FAULTS):
                await call(actor.hurry)

        try:
            actor = keeper.actor or await asyncio.wait_for(self._cluster.find(keeper.name), POLL_SECONDS)
            hurrying = asyncio.create_task(pass_on_hurry(actor))
            try:
                if not await call(actor.dismiss):
                    log.warning("Waiting for the tasks on %s to end. Signal again to cut their grace.", keeper.name)
                    while not await call(actor.dismiss):
                        pass
            finally:
                hurrying.cancel()
        except FAULTS:
            log.error("Machine %s is out of reach, so its tasks may run until its lease ends.", keeper.name)
