"""Moves the clock from timer to timer, and lets the agent catch up at each.

The agent's own operations, such as booting a node or ending a process, are always waited for. Nobody can know whether
a user's command is about to end, so it is waited for only while it is young.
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
from batchyard.testing.clock import VirtualClock
from batchyard.testing.engine_proxy import EngineProxy

_USERS_WORK = orders.PROCESS_KINDS | {OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD}
_LONGEST_SILENCE_SECONDS = 120

# All tries of a command count as one, or a command that is retried without end would always be young.
_Work: TypeAlias = tuple[OrderKind, int, int, str]


@dataclass(frozen=True)
class _Snapshot:
    now: Instant
    next_timer: Instant
    operations: list[str]
    # How many seconds ago each was sent.
    work: dict[_Work, float]


class Pacer:
    def __init__(self, service: Service, engine_proxy: EngineProxy, clock: VirtualClock) -> None:
        self._service = service
        self._engine_proxy = engine_proxy
        self._clock = clock
        # In real time, since the account's jumps.
        self._began: dict[_Work, float] = {}

    async def advance(self, ticks: int, patience: float) -> None:
        target = self._clock.now() + ticks
        while (snapshot := await self.wait_until_idle(patience)).now < target:
            self._clock.jump_to(min(snapshot.next_timer, target))

    async def wait_until_idle(self, patience: float = 0) -> _Snapshot:
        """Return when no timer is due, no operation is open, and every command has had `patience` seconds."""
        # It remembers a gang between two attempts, when it has no process.
        began = self._began
        while True:
            self._engine_proxy.has_reported.clear()
            snapshot = await self._service.apply(_look)
            if snapshot.next_timer <= snapshot.now or self._engine_proxy.has_reported.is_set():
                continue
            moment = time.monotonic()
            self._began = {work: began.setdefault(work, moment - age) for work, age in snapshot.work.items()}
            seconds = max(self._began.values()) + patience - moment if self._began else 0
            if snapshot.operations or self._engine_proxy.awaits_reading:
                await self._await_operations(snapshot.operations)
            elif seconds > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._engine_proxy.has_reported.wait(), seconds)
            else:
                return snapshot

    async def _await_operations(self, operations: list[str]) -> None:
        try:
            await asyncio.wait_for(self._engine_proxy.has_reported.wait(), _LONGEST_SILENCE_SECONDS)
        except TimeoutError:
            awaited = ", ".join(operations) or "a reading of the machine"
            raise TimeoutError(f"Waited {_LONGEST_SILENCE_SECONDS} seconds in vain for: {awaited}.") from None


def _look(state: State) -> _Snapshot:
    """Timers that are due fire right after this operation, and so before the next look."""
    operations, work = [], {}
    for order in state.orders.values():
        if order.sent is None or order.kind is OrderKind.ALLOCATION:
            continue
        if order.kind in _USERS_WORK and order.stop is None:
            work[_identity(order)] = (state.now - order.sent) / SECOND
        else:
            operations.append(f"the end of {order.kind} on {order.node_id}")
    return _Snapshot(state.now, min(state.timers.earliest, state.next_expiry), operations, work)


def _identity(order: OrderRecord) -> _Work:
    return order.kind, order.job, order.task, "" if order.task else order.node_id
