"""The local engine: one agent process on this machine hosts every node."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import Popen

from msgspec.structs import replace

from batchyard.engines.base import EngineError, Listener
from batchyard.engines.local.link import Link
from batchyard.engines.local.shutdown import dismiss
from batchyard.engines.local.spawning import last_words, spawn_agent
from batchyard.host.channel import Commands
from batchyard.host.gpus import find_gpus
from batchyard.host.home import Home
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import HostInfo, MachineRequest
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Command, Hello, Report

log = logging.getLogger(__name__)

MACHINE = "local"

_PATIENCE_SECONDS = 30.0
_KNOCK_SECONDS = 0.005
_FIRST_BACK_OFF_SECONDS = 0.05
_LONGEST_BACK_OFF_SECONDS = 5.0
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
        self._hurried = asyncio.Event()
        self._listener: Listener | None = None
        self._link: Link | None = None
        self._child: Popen[bytes] | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        if self._gpus is None:
            self._gpus = await asyncio.to_thread(find_gpus)
        self._supervisor = asyncio.create_task(self._supervise(await self._join(), listener))

    def provide(self, requests: Sequence[MachineRequest]) -> None:
        """The one machine is always there."""

    async def hosts(self) -> list[HostInfo]:
        return [
            HostInfo(
                host=MACHINE,
                hostname=socket.gethostname(),
                address="127.0.0.1",
                alive=self._link is not None and not self._link.lost.is_set(),
                cores=len(os.sched_getaffinity(0)),
                gpus=len(self._gpus or ()),
                labels={},
                machine=MACHINE,
            )
        ]

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        if machine == MACHINE and self._link is not None:
            self._link.send(Commands(batch=list(commands)))

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if machine != MACHINE or self._link is None:
            raise ConnectionError(f"The machine {machine!r} is out of reach.")
        return await self._link.ask(request)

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
            if self._link is not None:
                self._link.close()
                await self._link.lost.wait()

    def hurry(self) -> None:
        self._hurried.set()

    def _deliver(self, link: Link, reports: list[Report]) -> None:
        self._link = link
        if self._gpus:
            # They are this server's to name: the agent may date from one with other settings.
            reports = [replace(each, gpus=self._gpus) if isinstance(each, Hello) else each for each in reports]
        if self._listener is not None:
            self._listener.reported(MACHINE, reports)

    async def _supervise(self, link: Link, listener: Listener) -> None:
        delay = 0.0
        while True:
            joined = time.monotonic()
            await link.lost.wait()
            log.warning("Lost the agent; its log is %s.", self._home.log)
            listener.disconnected(MACHINE)
            if time.monotonic() - joined > _LONGEST_BACK_OFF_SECONDS:
                delay = 0.0
            while True:
                await asyncio.sleep(delay)
                delay = min(max(2 * delay, _FIRST_BACK_OFF_SECONDS), _LONGEST_BACK_OFF_SECONDS)
                try:
                    link = await self._join()
                    break
                except EngineError as error:
                    log.error("%s", error)

    async def _join(self) -> Link:
        """Connect to the agent, starting one if need be, and deliver its Hello."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                self._home.create()
                spawns = 0
                while (link := await self._connect()) is None:
                    if not self._agent_exists():
                        # An exit with 0 is no failure: that agent was told to stop, or saw no server in time.
                        if spawns >= _SPAWN_TRIES and self._child is not None and (status := self._child.returncode):
                            cause = f"it was killed by signal {-status}" if status < 0 else last_words(self._home)
                            raise EngineError(f"The agent cannot start: {cause} ({self._home.log})")
                        self._child = spawn_agent(self._home, self._idle_seconds, self._cluster_address)
                        spawns += 1
                    await asyncio.sleep(_KNOCK_SECONDS)
                return link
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

    async def _connect(self) -> Link | None:
        connection = self._home.connect()
        if connection is None:
            return None
        link = Link(self._deliver)
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: link, sock=connection)
            await link.settled.wait()
        except BaseException:
            link.close()
            raise
        if link.greeting is not None and link.greeting.version != PROTOCOL_VERSION:
            raise EngineError(
                f"Another release of Batchyard left its agent running in {self._home.path}. It speaks protocol "
                f"{link.greeting.version} and this server speaks {PROTOCOL_VERSION}. It exits a minute after its last "
                f"task. To end it now and requeue its tasks: `batchyard stop`, or `kill {link.greeting.pid}`."
            )
        return link if self._link is link else None

    async def _shut_down_agent(self) -> None:
        """An agent that dies instead leaves orphans, which only a new agent can end."""
        for _ in range(_SHUTDOWN_TRIES):
            link = self._link
            if link is None or link.lost.is_set():
                if not self._agent_exists() and self._home.was_left_clean():
                    return
                link = await self._join()
            await self._dismiss(link)
            if self._home.was_left_clean():
                return
        raise EngineError(f"The agent does not stop cleanly; its log is {self._home.log}.")

    async def _dismiss(self, link: Link) -> None:
        assert link.greeting is not None
        pid = link.greeting.pid
        await dismiss(link, pid, self._hurried)
        link.close()
        await link.lost.wait()
        if self._child is not None and self._child.pid == pid:
            await asyncio.to_thread(self._child.wait)
