"""Fetches one machine's logs for as long as it is connected. One batch is on its way at a time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from batchyard.model.protocol.file_requests import FetchLogs, FileReply
from batchyard.model.protocol.log_shipping import LogBatch, Receipt
from batchyard.service.backoff import Backoff
from batchyard.store.errors import StoreError

_log = logging.getLogger(__name__)

# Whatever is stored of a flood is soon dropped for a newer tail, so fetching it flat out only slows its task down.
_SECONDS_BETWEEN_FLOOD_BATCHES = 0.15


class LogFetcher:
    """`store` makes a batch durable, and `pause` gives the seconds for which the agent may gather the next."""

    def __init__(
        self,
        ask: Callable[[FetchLogs], Awaitable[FileReply]],
        store: Callable[[LogBatch], Awaitable[list[Receipt]]],
        pause: Callable[[], float],
    ) -> None:
        self._ask = ask
        self._store = store
        self._pause = pause
        self._receipts: tuple[Receipt, ...] = ()
        self._has_more = self._offer_kept = True
        self._urgent = asyncio.Event()
        self._waiting: list[asyncio.Future[bool]] = []
        self._task = asyncio.create_task(self._run())

    def fetch_now(self) -> None:
        self._urgent.set()

    def recheck_kept(self) -> None:
        """Some logs have been discarded, which may include ones that stay on the machine for their size."""
        self._offer_kept = True
        self.fetch_now()

    def catch_up(self) -> asyncio.Future[bool]:
        """True when all that was written before this call is stored, and False when a fault is in the way."""
        self._waiting = [each for each in self._waiting if not each.done()]
        self._waiting.append(asyncio.get_running_loop().create_future())
        self.fetch_now()
        return self._waiting[-1]

    def close(self) -> None:
        self._task.cancel()
        _release(self._waiting, is_stored=False)

    async def _run(self) -> None:
        backoff = Backoff()
        while True:
            waiting, offer_kept, self._offer_kept = list(self._waiting), self._offer_kept, False
            try:
                await self._fetch(offer_kept=offer_kept)
            except Exception as fault:
                if not isinstance(fault, ConnectionError | StoreError):
                    _log.exception("Logs could not be fetched")
                self._has_more, self._offer_kept = True, self._offer_kept or offer_kept
                _release(self._waiting, is_stored=False)
                backoff.note_fault()
                await asyncio.sleep(backoff.seconds_left)
            else:
                if not self._has_more:
                    _release(waiting, is_stored=True)

    async def _fetch(self, *, offer_kept: bool) -> None:
        is_urgent = self._has_more or self._urgent.is_set()
        self._urgent.clear()
        request = FetchLogs(receipts=self._receipts, pause=None if is_urgent else self._pause(), offer_kept=offer_kept)
        reply = await (self._ask(request) if is_urgent else self._ask_until_urgent(request))
        if reply is not None:
            if reply.error:
                raise OSError(reply.reason)
            batch = reply.logs or LogBatch()
            self._receipts = tuple(await self._store(batch)) if batch.updates else ()
            self._has_more = batch.has_more
            if batch.is_outrun and all(each.done() for each in self._waiting):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._urgent.wait(), _SECONDS_BETWEEN_FLOOD_BATCHES)

    async def _ask_until_urgent(self, request: FetchLogs) -> FileReply | None:
        """An answer that is given up costs nothing, as the agent sends again whatever has no receipt."""
        asking, urgent = asyncio.ensure_future(self._ask(request)), asyncio.create_task(self._urgent.wait())
        try:
            await asyncio.wait([asking, urgent], return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            urgent.cancel()
            if not asking.cancel() and not asking.cancelled():
                asking.exception()


def _release(waiting: list[asyncio.Future[bool]], *, is_stored: bool) -> None:
    for each in waiting:
        if not each.done():
            each.set_result(is_stored)
