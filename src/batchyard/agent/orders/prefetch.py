"""The launches that wait on each node for a slot."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from batchyard.model.protocol.messages import Finished, Launch, Prefetch, Returned

# A launch that still waits at the second look goes back.
_LOOK_SECONDS = 0.5


class Waiting(NamedTuple):
    prefetch_key: int
    launch: Launch
    since: float


class PrefetchQueue:
    """It reports what it gives back, and gives back by itself what has waited too long."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_returned: Callable[[Returned], None]) -> None:
        self._loop = loop
        self._on_returned = on_returned
        self._by_node: dict[str, deque[Waiting]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def count(self, node_id: str) -> int:
        return len(self._by_node.get(node_id, ()))

    def add(self, prefetch: Prefetch) -> None:
        waiting = Waiting(prefetch.prefetch_key, prefetch.launch, self._loop.time())
        self._by_node.setdefault(prefetch.launch.node_id, deque()).append(waiting)
        self._watch()

    def take_successor(self, ended: Launch, result: Finished) -> Launch | None:
        queue = self._by_node.get(ended.node_id)
        if queue and queue[0].prefetch_key == ended.prefetch_key and result.has_succeeded:
            return queue.popleft().launch
        return None

    def give_back(self, chosen: Callable[[Waiting], bool]) -> None:
        taken = {entry.launch.order: None for queue in self._by_node.values() for entry in queue if chosen(entry)}
        if taken:
            kept = {
                node_id: deque(entry for entry in queue if entry.launch.order not in taken)
                for node_id, queue in self._by_node.items()
            }
            self._by_node = {node_id: queue for node_id, queue in kept.items() if queue}
            self._on_returned(Returned(orders=list(taken)))

    def drop_all(self) -> None:
        """No report is needed: the next Hello returns them by leaving them out."""
        self._by_node = {}

    def _watch(self) -> None:
        if self._timer is None and any(self._by_node.values()):
            self._timer = self._loop.call_later(_LOOK_SECONDS, self._return_stale, self._loop.time())

    def _return_stale(self, last_look: float) -> None:
        self._timer = None
        self.give_back(lambda waiting: waiting.since <= last_look)
        self._watch()
