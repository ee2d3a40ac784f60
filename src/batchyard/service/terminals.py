"""Passes users' questions on to terminals, and hangs up those whose credential is revoked."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine

from batchyard.model.callers import Caller
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.terminals import CloseTerminal, TerminalRequest
from batchyard.model.specs.terminals import LONGEST_LEASE_SECONDS
from batchyard.service.users import Users


class Terminals:
    """They live with the agents, so a new server learns of each from its client's next question."""

    def __init__(self, users: Users, ask: Callable[[str, FileRequest], Awaitable[FileReply]]) -> None:
        self._users = users
        self._ask_agent = ask
        # By machine and id: who used it last and when, the longest unused first.
        self._used: OrderedDict[tuple[str, str], tuple[Caller, float]] = OrderedDict()
        self._under_way: set[asyncio.Task[FileReply]] = set()

    async def ask(self, caller: Caller, machine: str, question: TerminalRequest) -> FileReply:
        # A revocation cuts the request, but the agent may still open the terminal.
        return await asyncio.shield(self._start(self._ask(caller, machine, question)))

    def hang_up_revoked(self) -> None:
        """One on a machine that is out of reach ends with its lease."""
        for (machine, terminal), (caller, _) in list(self._used.items()):
            if not self._holds(caller):
                del self._used[machine, terminal]
                self._start(self._close(machine, terminal))

    async def _ask(self, caller: Caller, machine: str, question: TerminalRequest) -> FileReply:
        reply = await self._ask_agent(machine, question)
        if reply.error is None:
            place, now = (machine, question.terminal), time.monotonic()
            self._used[place] = caller, now
            self._used.move_to_end(place)
            while next(iter(self._used.values()))[1] < now - LONGEST_LEASE_SECONDS:
                self._used.popitem(last=False)
            if not self._holds(caller):
                self.hang_up_revoked()
        return reply

    async def _close(self, machine: str, terminal: str) -> FileReply:
        return await self._ask_agent(machine, CloseTerminal(terminal=terminal))

    def _holds(self, caller: Caller) -> bool:
        return caller.holds_for(self._users[caller.user.id])

    def _start(self, work: Coroutine[None, None, FileReply]) -> asyncio.Task[FileReply]:
        task = asyncio.create_task(work)
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        # With nobody left to tell, a machine that is out of reach is no fault to log.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task
