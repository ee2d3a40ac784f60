"""Gathers an agent's reports into batches."""

import asyncio
from collections.abc import Callable

from batchyard.model.protocol.messages import Report

_LONGEST_DELAY_SECONDS = 0.06


class Outbox:
    """`flush` is called when a batch is due, and should `take` it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, flush: Callable[[], None]) -> None:
        self.is_urgent = False
        self._loop = loop
        self._flush = flush
        self._reports: list[Report] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, report: Report, *, urgent: bool = True) -> None:
        self._reports.append(report)
        if urgent and not self.is_urgent:
            # Whatever else ends in this turn of the loop joins the same batch.
            self.is_urgent = True
            self._loop.call_soon(self._flush)
        elif not self.is_urgent and self._timer is None:
            self._timer = self._loop.call_later(_LONGEST_DELAY_SECONDS, self._flush)

    def take(self) -> list[Report]:
        if self._timer is not None:
            self._timer.cancel()
        reports, self._reports, self._timer, self.is_urgent = self._reports, [], None, False
        return reports
