"""Keeps one agent process running on this machine, and stays connected to it."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from subprocess import Popen

from msgspec.structs import replace

from batchyard.backoff import delays
from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.local.connection import AgentConnection
from batchyard.engines.local.shutdown import shut_down
from batchyard.engines.local.spawning import spawn_agent
from batchyard.host.channel import Commands
from batchyard.host.detached import last_line
from batchyard.host.gpus import find_gpus
from batchyard.host.home import Home
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import Fleet, HostInfo
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Command, Hello, Report

log = logging.getLogger(__name__)

MACHINE = "local"

_TIMEOUT_SECONDS = 30.0
_CONNECT_POLL_SECONDS = 0.005
_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 5.0
_SHUTDOWN_TRIES = 3
# One death proves nothing: the agent may have been killed, or have given way to another that then was.
_SPAWN_TRIES = 5


class LocalEngine:
    """`idle_seconds` is how long an agent waits for a server when it has nothing to run.

    `gpus` is None to look for them. With a `cluster_address` the machine is one of many: its tasks listen there,
    and its agent runs only while the lease in its directory holds.
    """

    def __init__(
        self,
        directory: Path,
        *,
        idle_seconds: float = 60,
        gpus: tuple[str, ...] | None = None,
        cluster_address: str | None = None,
    ) -> None:
        self._cluster_address = cluster_address
        self._home = Home(directory.resolve())
        self._idle_seconds = idle_seconds
        self._gpus = gpus
        self._forced = asyncio.Event()
        self._listener: Listener | None = None
        self._connection: AgentConnection | None = None
        self._child: Popen[bytes] | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        if self._gpus is None:
            self._gpus = await asyncio.to_thread(find_gpus)
        self._supervisor = asyncio.create_task(self._supervise(await self._attach(), listener))

    def provide(self, fleet: Fleet) -> None:
        """The one machine is always there."""

    async def hosts(self) -> list[HostInfo]:
        return [
            HostInfo(
                host=MACHINE,
                hostname=socket.gethostname(),
                address="127.0.0.1",
                alive=self._connection is not None and not self._connection.lost.is_set(),
                cores=len(os.sched_getaffinity(0)),
                gpus=len(self._gpus or ()),
                labels={},
                machine=MACHINE,
            )
        ]

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        if machine == MACHINE and self._connection is not None:
            self._connection.send(Commands(batch=list(commands)))

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if machine != MACHINE or self._connection is None:
            raise MachineUnreachableError(machine)
        return await self._connection.ask(request)

    async def stop(self, *, keep_tasks: bool) -> None:
        """The listener hears nothing more. Results that come about from now on are in the next Hello."""
        self._listener = None
        if self._supervisor is None:
            return
        supervisor, self._supervisor = self._supervisor, None
        supervisor.cancel()
        await asyncio.wait([supervisor])
        try:
            if not keep_tasks:
                await self._shut_down_agent()
        except EngineError as error:
            log.error("Tasks may still be running. %s", error)
        finally:
            if self._connection is not None:
                self._connection.close()
                await self._connection.lost.wait()

    def force_stop(self) -> None:
        self._forced.set()

    def _deliver(self, connection: AgentConnection, reports: list[Report]) -> None:
        self._connection = connection
        if self._gpus:
            # They are this server's to name: the agent may date from one with other settings.
            reports = [replace(each, gpus=self._gpus) if isinstance(each, Hello) else each for each in reports]
        if self._listener is not None:
            self._listener.reported(MACHINE, reports)

    async def _supervise(self, connection: AgentConnection, listener: Listener) -> None:
        pauses = _reconnection_delays()
        while True:
            attached = time.monotonic()
            await connection.lost.wait()
            log.warning("Lost the agent; its log is %s.", self._home.log)
            listener.disconnected(MACHINE)
            if time.monotonic() - attached > _LONGEST_BACKOFF_SECONDS:
                pauses = _reconnection_delays()
            for pause in pauses:
                await asyncio.sleep(pause)
                try:
                    connection = await self._attach()
                    break
                except EngineError as error:
                    log.error("%s", error)

    async def _attach(self) -> AgentConnection:
        """Connect to the agent, starting one if need be, and deliver its Hello."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                self._home.create()
                spawns = 0
                while (connection := await self._connect()) is None:
                    if not self._agent_exists():
                        # An exit with 0 is no failure: that agent was told to stop, or saw no server in time.
                        if spawns >= _SPAWN_TRIES and self._child is not None and (status := self._child.returncode):
                            cause = f"it was killed by signal {-status}" if status < 0 else last_line(self._home.log)
                            raise EngineError(f"The agent cannot start: {cause} ({self._home.log})")
                        self._child = spawn_agent(self._home, self._idle_seconds, self._cluster_address)
                        spawns += 1
                    await asyncio.sleep(_CONNECT_POLL_SECONDS)
                return connection
        except TimeoutError:
            raise EngineError(
                f"The agent does not answer; its log is {self._home.log}. "
                "If the last server was killed while it stopped, gangs may still be using their grace."
            ) from None
        except OSError as error:
            raise EngineError(f"Cannot run an agent in {self._home.path}: {error}") from error

    def _agent_exists(self) -> bool:
        # Our own child is asked first, because a look at the lock could take it from under that child.
        return (self._child is not None and self._child.returncode is None) or self._home.is_occupied()

    async def _connect(self) -> AgentConnection | None:
        sock = self._home.connect()
        if sock is None:
            return None
        connection = AgentConnection(self._deliver)
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: connection, sock=sock)
            await connection.opened.wait()
        except BaseException:
            connection.close()
            raise
        if (handshake := connection.handshake) is not None and handshake.version != PROTOCOL_VERSION:
            raise EngineError(
                f"Another release of Batchyard left its agent running in {self._home.path}. It speaks protocol "
                f"{handshake.version} and this server speaks {PROTOCOL_VERSION}. It exits a minute after its last "
                f"task. To end it now and requeue its tasks: `batchyard stop`, or `kill {handshake.pid}`."
            )
        return connection if self._connection is connection else None

    async def _shut_down_agent(self) -> None:
        """An agent that dies instead leaves orphans, which only a new agent can end."""
        for _ in range(_SHUTDOWN_TRIES):
            connection = self._connection
            if connection is None or connection.lost.is_set():
                if not self._agent_exists() and self._home.was_left_clean():
                    return
                connection = await self._attach()
            await self._end_agent(connection)
            if self._home.was_left_clean():
                return
        raise EngineError(f"The agent does not stop cleanly; its log is {self._home.log}.")

    async def _end_agent(self, connection: AgentConnection) -> None:
        assert connection.handshake is not None
        pid = connection.handshake.pid
        await shut_down(connection, pid, self._forced)
        connection.close()
        await connection.lost.wait()
        if self._child is not None and self._child.pid == pid:
            await asyncio.to_thread(self._child.wait)


def _reconnection_delays() -> Iterator[float]:
    return chain([0.0], delays(_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS))


class _NullListener:
    def reported(self, machine: str, reports: list[Report]) -> None:
        """The results stay in the agent's journal."""

    def disconnected(self, machine: str) -> None:
        pass

    def lost(self, machine: str) -> None:
        pass


async def end_orphans(home: Home) -> None:
    """End what a killed agent left running, where no server will start another. A new agent does so before Hello."""
    engine = LocalEngine(home.path, gpus=())
    await engine.start(_NullListener())
    await engine.stop(keep_tasks=False)
