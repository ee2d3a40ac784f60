"""Moves the clock from timer to timer, and lets the agent catch up at each.

The agent's chores, such as booting a node or ending a process, are always waited for. Nobody can know whether a user's
command is about to end, so it is waited for only while it is young.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from batchyard.core.orders import orders
from batchyard.core.state import State
from batchyard.model.records import OrderKind, OrderRecord
from batchyard.model.times import SECOND, Instant
from batchyard.service.loop import Service
from batchyard.testing.relay import Relay
from batchyard.testing.timeline import Timeline

_USERS_WORK = orders.PROCESS_KINDS | {OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD}
_LONGEST_SILENCE_SECONDS = 120

# All tries of a command count as one, or a command that is retried without end would always be young.
_Work: TypeAlias = tuple[OrderKind, int, int, str]


@dataclass(frozen=True)
class _Outlook:
    now: Instant
    next_timer: Instant
    chores: list[str]
    # How many seconds ago each was sent.
    work: dict[_Work, float]


class Pacer:
    def __init__(self, service: Service, relay: Relay, timeline: Timeline) -> None:
        self._service = service
        self._relay = relay
        self._timeline = timeline
        # In real time, since the account's jumps.
        self._began: dict[_Work, float] = {}

    async def advance(self, ticks: int, patience: float) -> None:
        target = self._timeline.now() + ticks
        while (outlook := await self.settle(patience)).now < target:
            self._timeline.jump_to(min(outlook.next_timer, target))

    async def settle(self, patience: float = 0) -> _Outlook:
        """Return when no timer is due, no chore is open, and every command has had `patience` seconds."""
        # It remembers a gang between two attempts, when it has no process.
        began = self._began
        while True:
            self._relay.heard.clear()
            outlook = await self._service.apply(_look)
            if outlook.next_timer <= outlook.now or self._relay.heard.is_set():
                continue
            moment = time.monotonic()
            self._began = {work: began.setdefault(work, moment - age) for work, age in outlook.work.items()}
            seconds = max(self._began.values()) + patience - moment if self._began else 0
            if outlook.chores or self._relay.awaits_reading:
                await self._await_chores(outlook.chores)
            elif seconds > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._relay.heard.wait(), seconds)
            else:
                return outlook

    async def _await_chores(self, chores: list[str]) -> None:
        try:
            await asyncio.wait_for(self._relay.heard.wait(), _LONGEST_SILENCE_SECONDS)
        except TimeoutError:
            awaited = ", ".join(chores) or "a reading of the machine"
            raise TimeoutError(f"Waited {_LONGEST_SILENCE_SECONDS} seconds in vain for: {awaited}.") from None


def _look(state: State) -> _Outlook:
    """Timers that are due fire right after this operation, and so before the next look."""
    chores, work = [], {}
    for order in state.orders.values():
        if order.sent is None or order.kind is OrderKind.ALLOCATION:
            continue
        if order.kind in _USERS_WORK and order.stop is None:
            work[_identity(order)] = (state.now - order.sent) / SECOND
        else:
            chores.append(f"the end of {order.kind} on {order.node_id}")
    return _Outlook(state.now, min(state.timers.earliest, state.next_expiry), chores, work)


def _identity(order: OrderRecord) -> _Work:
    return order.kind, order.job, order.task, "" if order.task else order.node_id
