"""What an actor does on its host: it keeps an ordinary agent, and passes messages between that and the server."""

import asyncio
import logging
import os
import time
from contextlib import suppress

import msgspec
import ray
from msgspec.structs import replace

from batchyard.engines.base import EngineError
from batchyard.engines.local.engine import MACHINE, LocalEngine
from batchyard.engines.ray.calls import POLL_SECONDS
from batchyard.engines.ray.host.ownership import end_agent, find_home, take_ownership
from batchyard.engines.ray.hosts import Host, fetch_hosts
from batchyard.host.channel import Answer, Question
from batchyard.host.gpus import parse_gpus
from batchyard.host.home import Home
from batchyard.host.lease import Lease, lease_clock
from batchyard.model.protocol.messages import Command, Finished, Hello, Report, Welcome

log = logging.getLogger(__name__)

_LONGEST_RENEWAL_SECONDS = 2.0
# A call through Ray costs more than a short task does, so under a backlog reports are gathered for this long.
_GATHERING_SECONDS = 0.08

_commands = msgspec.msgpack.Decoder(list[Command])


class AgentRelay:
    """A stream is one connection of a server, and ends when the next is opened."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._host = ray.get_runtime_context().get_node_id()
        self._changing = asyncio.Lock()
        self._home: Home | None = None
        self._engine: LocalEngine | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._shutdown: asyncio.Task[None] | None = None
        self._stream = ""
        # None marks where the agent was lost.
        self._batches: list[list[Report] | None] = []
        self._has_reports = asyncio.Event()
        self._last_poll = 0.0

    def reported(self, machine: str, reports: list[Report]) -> None:
        if self._batches and (latest := self._batches[-1]) is not None and not isinstance(reports[0], Hello):
            latest += reports
        else:
            self._batches.append(reports)
        self._has_reports.set()

    def disconnected(self, machine: str) -> None:
        self._batches.append(None)
        self._has_reports.set()

    def lost(self, machine: str) -> None:
        """A local engine never gives its machine up."""

    async def open(self, stream: str, lease_seconds: float) -> str | None:
        """The stream begins with a Hello. Returns why not, if there is no agent to be had."""
        async with self._changing:
            try:
                if self._engine is None:
                    self._engine = await self._create_engine()
                assert self._home is not None
                self._stop_renewing()
                self._renewal = asyncio.create_task(_keep_renewing(self._home.lease, self._host, lease_seconds))
                await self._engine.stop(keep_tasks=True)
                self._begin(stream)
                await self._engine.start(self)
            except (EngineError, OSError, ValueError) as fault:
                return str(fault)
            return None

    async def poll(self, stream: str) -> bytes | None:
        """Returns None once the stream has ended."""
        if stream == self._stream and not self._batches:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._has_reports.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._last_poll + _GATHERING_SECONDS - time.monotonic()):
                while stream == self._stream and self._slots_are_fed():
                    self._has_reports.clear()
                    await self._has_reports.wait()
        self._last_poll = time.monotonic()
        if stream != self._stream:
            return None
        batches, self._batches = self._batches, []
        self._has_reports.clear()
        return msgspec.msgpack.encode(batches)

    def deliver(self, stream: str, commands: bytes) -> None:
        if stream == self._stream and self._engine is not None:
            self._engine.send(MACHINE, [_localized(command) for command in _commands.decode(commands)])

    async def ask(self, question: bytes) -> bytes | None:
        """Returns None if the agent is out of reach."""
        if self._engine is not None:
            with suppress(ConnectionError):
                reply = await self._engine.ask(MACHINE, msgspec.msgpack.decode(question, type=Question).request)
                return msgspec.msgpack.encode(Answer(number=0, reply=reply))
        return None

    async def shut_down(self) -> bool:
        """Have the agent shut down, with grace for its launches. Call again until it returns True."""
        shutdown = self._shutdown = self._shutdown or asyncio.create_task(self._shut_down())
        await asyncio.wait([shutdown], timeout=POLL_SECONDS)
        return shutdown.done()

    def force_stop(self) -> None:
        if self._engine is not None:
            self._engine.force_stop()

    async def kill_agent(self) -> None:
        """End the agent at once, before the actor is killed."""
        async with self._changing:
            self._stop_renewing()
            if self._engine is not None and self._home is not None:
                await self._engine.stop(keep_tasks=True)
                await end_agent(self._home)

    async def _create_engine(self) -> LocalEngine:
        host = (await fetch_hosts())[self._host]
        self._home = find_home(self._host)
        try:
            await take_ownership(self._home, self._owner)
        except OSError as fault:
            raise EngineError(f"Cannot use {self._home.path}: {fault}") from fault
        return LocalEngine(self._home.path, gpus=_gpus(host), cluster_address=host.address)

    async def _shut_down(self) -> None:
        async with self._changing:
            self._begin("")
            if self._engine is not None:
                await self._engine.stop(keep_tasks=False)
            self._stop_renewing()
            self._engine = self._shutdown = None

    def _slots_are_fed(self) -> bool:
        """Whether the latest report's slot went straight to the next task, so that no work waits for the server."""
        latest = self._batches[-1] if self._batches else None
        return bool(latest and isinstance(latest[-1], Finished) and latest[-1].successor)

    def _begin(self, stream: str) -> None:
        self._has_reports.set()
        self._stream, self._batches, self._has_reports = stream, [], asyncio.Event()

    def _stop_renewing(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()


async def _keep_renewing(lease: Lease, host: str, seconds: float) -> None:
    """Renew the agent's lease for as long as Ray's control store says that its host is alive."""
    while True:
        # Counted from before the question, the lease ends at most `seconds` after Ray has declared the host dead.
        asked = lease_clock()
        try:
            found = (await fetch_hosts()).get(host)
            if found is not None and found.alive:
                lease.extend_to(asked + seconds)
        # Whatever the fault, giving up would cost every task here.
        except Exception as fault:
            log.warning("Cannot renew the lease: %s", fault)
        await asyncio.sleep(asked + min(seconds / 10, _LONGEST_RENEWAL_SECONDS) - lease_clock())


def _localized(command: Command) -> Command:
    """The server's PATH means nothing on another host."""
    if isinstance(command, Welcome):
        return replace(command, environment=command.environment | {"PATH": os.environ.get("PATH", os.defpath)})
    return command


def _gpus(host: Host) -> tuple[str, ...]:
    """Ray counts a host's GPUs, and names them only where they are not simply the first."""
    count = int(host.resources.get("GPU", 0))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = parse_gpus(f"{visible}," if count and visible else str(count))[:count]
    # Ray's order differs from one actor to the next.
    return tuple(sorted(gpus, key=lambda gpu: (len(gpu), gpu)))
