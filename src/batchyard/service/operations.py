"""What waits in the service's queue."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from batchyard.core.scheduler import Core
from batchyard.model.errors import BatchError
from batchyard.model.times import Instant


@dataclass(slots=True)
class QueuedOperation:
    """An operation for the core. Its outcome is held back until `answer`, which follows the commit."""

    operation: Callable[..., object]
    arguments: tuple[object, ...] = ()
    # None if nobody waits for the outcome.
    reply: asyncio.Future[Any] | None = None
    _outcome: object = None

    def apply_to(self, core: Core, now: Instant) -> None:
        try:
            self._outcome = core.apply(now, self.operation, *self.arguments)
        except BatchError as refusal:
            self._outcome = refusal

    def answer(self) -> None:
        # A caller that was cancelled has cancelled its reply too.
        if self.reply is None or self.reply.done():
            return
        if isinstance(self._outcome, BatchError):
            self.reply.set_exception(self._outcome)
        else:
            self.reply.set_result(self._outcome)

    def refuse(self, error: BatchError) -> None:
        self._outcome = error
        self.answer()


class QueuedReports(QueuedOperation):
    """Its operation takes the core and the time, and may apply several steps, which a fault undoes together.

    A report cannot be refused, so here a BatchError is a bug like any other.
    """

    __slots__ = ()

    def apply_to(self, core: Core, now: Instant) -> None:
        self.operation(core, now, *self.arguments)
