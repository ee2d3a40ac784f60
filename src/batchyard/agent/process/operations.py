"""Work that takes several steps and processes, such as staging a launch or running a container."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic

from batchyard.agent.clock import ended, now
from batchyard.agent.errors import RefusalError
from batchyard.agent.process.tree import grace_seconds
from batchyard.agent.process.watching import LiveUsage, Watch
from batchyard.model.protocol.messages import ResultT
from batchyard.model.times import Ticks


class Operation(Generic[ResultT]):
    """Runs a coroutine, which a stop cancels, and which leaves no process behind however it ends.

    `on_done` gets the result, or None if the coroutine handed its order on.
    """

    def __init__(
        self,
        kind: type[ResultT],
        order: int,
        parts: tuple[str, ...],
        work: Callable[["Operation[ResultT]"], Awaitable[ResultT | None]],
        on_done: Callable[["Operation[ResultT]", ResultT | None], None],
        grace: Ticks | None = None,
        devices: tuple[str, ...] = (),
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._kind = kind
        self.order = order
        self.parts = parts
        self.devices = devices
        self.start_time = now()
        self.stopping: asyncio.Future[None] = self._loop.create_future()
        # Done when the grace of a stop is over.
        self.overdue: asyncio.Future[None] = self._loop.create_future()
        # Only of a container that runs.
        self.watch: Watch | None = None
        self._grace = grace
        self._deadline: float | None = None
        self._cancellable = True
        self._task = self._loop.create_task(self._do(work))
        self._task.add_done_callback(lambda _: on_done(self, self._result()))

    @property
    def usage(self) -> LiveUsage | None:
        return self.watch.usage if self.watch else None

    def stop(self, *, graceful: bool = False) -> None:
        if not self.stopping.done():
            self.stopping.set_result(None)
            if self._cancellable:
                self._task.cancel()
        seconds = grace_seconds(self._grace, graceful=graceful)
        if self._deadline is None or self._loop.time() + seconds < self._deadline:
            self._deadline = self._loop.time() + seconds
            self._loop.call_later(seconds, self._expire)

    def kill(self) -> None:
        """A stop without any grace."""
        self.stop()
        self._expire()

    def shield(self) -> None:
        """From now on a stop cancels nothing, and the coroutine must heed `stopping` and `overdue`."""
        self._cancellable = False

    def seconds_left(self) -> float:
        return 0 if self._cancellable else max((self._deadline or 0) - self._loop.time(), 0)

    def _expire(self) -> None:
        if not self.overdue.done():
            self.overdue.set_result(None)

    async def _do(self, work: Callable[["Operation[ResultT]"], Awaitable[ResultT | None]]) -> ResultT | None:
        try:
            return await work(self)
        except RefusalError as refusal:
            return ended(self._kind, self.order, self.start_time, refusal.failure)

    def _result(self) -> ResultT | None:
        return (
            ended(self._kind, self.order, self.start_time, stopped=True)
            if self._task.cancelled()
            else self._task.result()
        )
