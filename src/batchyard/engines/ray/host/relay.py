"""What an actor does on its host: it keeps an ordinary agent, and passes messages between that and the server."""

import asyncio
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import msgspec
import ray
from msgspec.structs import replace

from batchyard.engines.base import EngineError
from batchyard.engines.local.engine import MACHINE, LocalEngine
from batchyard.engines.ray.calls import POLL_SECONDS, off_loop
from batchyard.engines.ray.control_store import ControlStore
from batchyard.engines.ray.host.ownership import end_agent, erase, reserve_home, take_ownership
from batchyard.engines.ray.hosts import Host, fetch_hosts
from batchyard.engines.ray.leases import LeaseKeeper
from batchyard.host.channel import Answer, Question
from batchyard.host.gpus import parse_gpus
from batchyard.host.home import Home
from batchyard.model.protocol.messages import Command, Finished, Hello, Report, Welcome

# A call through Ray costs more than a short task does, so under a backlog reports are gathered for this long.
_GATHERING_SECONDS = 0.08

_commands = msgspec.msgpack.Decoder(list[Command])


@dataclass(frozen=True)
class _Machine:
    name: str
    host: Host
    home: Home
    engine: LocalEngine
    keeper: LeaseKeeper

    def describe(self, hello: Hello) -> Hello:
        """Add what the agent does not know."""
        return replace(
            hello,
            host=self.host.id,
            lease_seconds=self.keeper.length,
            hostname=self.host.name,
            labels=self.host.users_labels,
            cores=self.host.cores,
        )


class AgentRelay:
    """A stream is one connection of a server, and ends when the next is opened."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._context = ray.get_runtime_context()
        self._changing = asyncio.Lock()
        self._machine: _Machine | None = None
        # Holds the machine's directory and renews its lease.
        self._holding = ExitStack()
        self._shutdown: asyncio.Task[None] | None = None
        self._stream = ""
        # None marks where the agent was lost.
        self._batches: list[list[Report] | None] = []
        self._has_reports = asyncio.Event()
        self._last_poll = 0.0

    def reported(self, machine: str, reports: list[Report]) -> None:
        if self._machine is not None:
            reports = [self._machine.describe(each) if isinstance(each, Hello) else each for each in reports]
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

    async def introduce(self) -> tuple[str, str | None]:
        """The machine's name, or else why this host cannot be one."""
        async with self._changing:
            try:
                self._machine = self._machine or await self._set_up()
            except (EngineError, OSError, ValueError) as fault:
                self._holding.close()
                return "", f"It cannot run an agent: {fault}"
            return self._machine.name, None

    async def open(self, stream: str) -> str | None:
        """The stream begins with a Hello. Returns why not, if there is no agent to be had."""
        async with self._changing:
            if (machine := self._machine) is None:
                return "Its agent has been shut down."
            try:
                # The Hello must tell this server's lease, and not the last one's.
                await off_loop(machine.keeper.renew)
                await machine.engine.stop(keep_tasks=True)
                self._begin(stream)
                await machine.engine.start(self)
            except (EngineError, OSError) as fault:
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
        if stream == self._stream and self._machine is not None:
            self._machine.engine.send(MACHINE, [_localized(command) for command in _commands.decode(commands)])

    async def ask(self, question: bytes) -> bytes | None:
        """Returns None if the agent is out of reach."""
        if self._machine is not None:
            with suppress(ConnectionError):
                reply = await self._machine.engine.ask(MACHINE, msgspec.msgpack.decode(question, type=Question).request)
                return msgspec.msgpack.encode(Answer(number=0, reply=reply))
        return None

    async def shut_down(self) -> bool:
        """Have the agent shut down, with grace for its launches. Call again until it returns True."""
        shutdown = self._shutdown = self._shutdown or asyncio.create_task(self._shut_down())
        await asyncio.wait([shutdown], timeout=POLL_SECONDS)
        return shutdown.done()

    def force_stop(self) -> None:
        if self._machine is not None:
            self._machine.engine.force_stop()

    async def kill_agent(self, *, erases: bool) -> None:
        """End the agent at once, before the actor is killed."""
        async with self._changing:
            if (machine := self._machine) is not None:
                await machine.engine.stop(keep_tasks=True)
                self._let_go()
                await (erase if erases else end_agent)(machine.home)

    async def _set_up(self) -> _Machine:
        host = (await fetch_hosts())[self._context.get_node_id()]
        home, reservation = await off_loop(lambda: reserve_home(self._namespace, host.id))
        self._holding.enter_context(reservation)
        name = await take_ownership(home, self._namespace)
        engine = LocalEngine(home.path, gpus=_gpus(host), cluster_address=host.address)
        keeper = LeaseKeeper(home, ControlStore.from_environment(self._context.gcs_address), grants=True)
        return _Machine(name, host, home, engine, self._holding.enter_context(keeper))

    async def _shut_down(self) -> None:
        async with self._changing:
            self._begin("")
            if (machine := self._machine) is not None:
                await machine.engine.stop(keep_tasks=False)
                self._let_go()
                machine.home.lease.revoke()
            self._shutdown = None

    def _let_go(self) -> None:
        self._machine = None
        self._holding.close()

    def _slots_are_fed(self) -> bool:
        """Whether the latest report's slot went straight to the next task, so that no work waits for the server."""
        latest = self._batches[-1] if self._batches else None
        return bool(latest and isinstance(latest[-1], Finished) and latest[-1].successor)

    def _begin(self, stream: str) -> None:
        self._has_reports.set()
        self._stream, self._batches, self._has_reports = stream, [], asyncio.Event()


def _localized(command: Command) -> Command:
    """The server's PATH means nothing on another host."""
    if isinstance(command, Welcome):
        return replace(command, environment=command.environment | {"PATH": os.environ.get("PATH", os.defpath)})
    return command


def _gpus(host: Host) -> tuple[str, ...]:
    """Ray counts a host's GPUs, and names them only where they are not simply the first."""
    count = host.gpus
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = parse_gpus(f"{visible}," if count and visible else str(count))[:count]
    # Ray's order differs from one actor to the next.
    return tuple(sorted(gpus, key=lambda gpu: (len(gpu), gpu)))
