"""Finds the agents that are connected but do not answer, such as one that is stopped or stuck in the kernel.

An agent is pinged only when somebody needs to know, so an idle one sleeps. Its event loop answers a ping, which
tells a silent agent from a slow disk. At most one ping is on its way to each machine.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from batchyard.model.protocol.file_requests import FileReply, FileRequest, Ping

_log = logging.getLogger(__name__)

# Under the five seconds after which many monitors give up.
SILENT_SECONDS = 4.0
# Longer, because a question that fails costs more than a warning does, and a burst of launches can hold an agent up.
GIVE_UP_SECONDS = 15.0
_SECONDS_BEFORE_PING = 1.0


class AgentSilentError(ConnectionError):
    def __init__(self, machine: str) -> None:
        super().__init__(f"The agent of machine {machine} does not answer.")


class _OpenPing(NamedTuple):
    sent: float
    done: asyncio.Task[None]


class Liveness:
    def __init__(self, ask: Callable[[str, FileRequest], Awaitable[FileReply]]) -> None:
        self._ask = ask
        self._pings: dict[str, _OpenPing] = {}
        self._checks: set[asyncio.Task[set[str]]] = set()
        self._next_check = 0.0
        # As far as anyone has looked. A machine leaves when it answers or disconnects.
        self.silent: set[str] = set()

    async def find_silent(self, machines: Iterable[str]) -> set[str]:
        """It waits only for a ping that is younger than SILENT_SECONDS."""
        names = list(machines)
        await asyncio.gather(*(self._stays_silent(name, SILENT_SECONDS) for name in names))
        return self.silent.intersection(names)

    def check_soon(self, machines: Iterable[str]) -> None:
        """For those who cannot wait, and will look at `silent` again."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _SECONDS_BEFORE_PING
            check = asyncio.create_task(self.find_silent(machines))
            self._checks.add(check)
            check.add_done_callback(self._checks.discard)

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        """Waits for as long as the agent answers pings, and raises AgentSilentError once it does not."""
        ping = self._pings.get(machine)
        if ping is not None and time.monotonic() - ping.sent > GIVE_UP_SECONDS:
            raise AgentSilentError(machine)
        limit = asyncio.timeout(None)
        watch = asyncio.create_task(self._expire_on_silence(machine, limit))
        try:
            async with limit:
                return await self._ask(machine, request)
        except TimeoutError:
            raise AgentSilentError(machine) from None
        finally:
            watch.cancel()

    async def _expire_on_silence(self, machine: str, limit: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BEFORE_PING)
            if await self._stays_silent(machine, GIVE_UP_SECONDS):
                limit.reschedule(0)
                return

    async def _stays_silent(self, machine: str, seconds: float) -> bool:
        if machine not in self._pings:
            self._pings[machine] = _OpenPing(time.monotonic(), asyncio.create_task(self._ping(machine)))
        ping = self._pings[machine]
        await asyncio.wait([ping.done], timeout=max(ping.sent + seconds - time.monotonic(), 0))
        if ping.done.done():
            return False
        if machine not in self.silent:
            self.silent.add(machine)
            _log.warning("The agent of machine %s does not answer. Its tasks may still be running.", machine)
        return True

    async def _ping(self, machine: str) -> None:
        try:
            with suppress(ConnectionError):
                await self._ask(machine, Ping())
                if machine in self.silent:
                    _log.warning("The agent of machine %s answers again.", machine)
        finally:
            self.silent.discard(machine)
            del self._pings[machine]
