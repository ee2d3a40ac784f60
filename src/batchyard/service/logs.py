"""Brings tasks' output from every machine into the log store, and reads it back. The core has no part in this."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from typing import TypeVar

from batchyard.model.protocol.file_requests import FileReply, FileRequest, ReadHistory, ReadLog
from batchyard.model.protocol.log_shipping import STREAMS, Chunk, LogBatch, Receipt
from batchyard.model.protocol.readings import Interval
from batchyard.model.replies.logs import Excerpt, Obstacle
from batchyard.service.backoff import Backoff
from batchyard.service.log_fetcher import LogFetcher
from batchyard.store.errors import StoreError
from batchyard.store.logs import LogStore
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log
from batchyard.store.queries.view import View
from batchyard.store.reader import Reader

T = TypeVar("T")

_log = logging.getLogger(__name__)

# Each batch costs a sync, so output is gathered for longer while nobody waits for it.
_FOLLOWED_PAUSE = 0.04
_USUAL_PAUSE = 1.0
_SECONDS_FOR_LAST_FETCH = 2
_SECONDS_FOR_A_READ = 15
_SECONDS_FOR_A_HISTORY = 2
_SECONDS_BETWEEN_DRAINS = 0.2
# Up to this, a read takes less time than handing it to a thread would.
_SMALL_READ = 16 * 1024


class LogService:
    def __init__(
        self, store: LogStore, scheduler: Reader, ask: Callable[[str, FileRequest], Awaitable[FileReply]]
    ) -> None:
        self._store = store
        self._reader = Reader(store.path)
        self._scheduler = scheduler
        self._ask = ask
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="batchyard-logs")
        self._fetchers: dict[str, LogFetcher] = {}
        # By job: an event for each follower.
        self._followers: dict[int, set[asyncio.Event]] = {}
        self._fault = ""
        self._is_closed = False

    def connect(self, machine: str) -> None:
        if machine not in self._fetchers and not self._is_closed:
            self._fetchers[machine] = LogFetcher(
                partial(self._ask, machine), partial(self._append, machine), self._pause
            )

    def disconnect(self, machine: str) -> None:
        if fetcher := self._fetchers.pop(machine, None):
            fetcher.close()

    def is_connected(self, machine: str | None) -> bool:
        """For None, whether any is."""
        return bool(self._fetchers) if machine is None else machine in self._fetchers

    async def close(self) -> None:
        """What does not arrive in a moment stays with the agents for the next server."""
        self._is_closed = True
        self._wake(self._followers)
        await self.catch_up([None], _SECONDS_FOR_LAST_FETCH)
        for machine in list(self._fetchers):
            self.disconnect(machine)
        await asyncio.to_thread(self._writer.shutdown)
        self._reader.close()

    async def catch_up(self, machines: Collection[str | None], seconds: float) -> bool:
        """Fetch all that these have now; None stands for every machine. False if more was on its way at the end."""
        waits = [each.catch_up() for name, each in self._fetchers.items() if name in machines or None in machines]
        try:
            return not waits or not (await asyncio.wait(waits, timeout=seconds))[1]
        finally:
            for wait in waits:
                wait.cancel()

    async def drain(self, machine: str) -> None:
        """Return when all that the machine has is stored, even beyond the cap, however many faults come first."""
        while not ((fetcher := self._fetchers.get(machine)) and await fetcher.catch_up()):
            await asyncio.sleep(_SECONDS_BETWEEN_DRAINS)
        backoff, has_warned = Backoff(), False
        while True:
            try:
                return await self._fill_gaps(machine)
            except (ConnectionError, TimeoutError, StoreError) as fault:
                if isinstance(fault, StoreError) and not has_warned:
                    has_warned = True
                    _log.warning("Machine %s is kept for a long log that cannot be stored: %s.", machine, fault)
                backoff.note_fault()
                await asyncio.sleep(backoff.seconds_left)

    async def _fill_gaps(self, machine: str) -> None:
        query = partial(log_queries.longer_than, size=sum(self._store.cap), machine=machine)
        for log, stream in product(await asyncio.to_thread(self.look, query), STREAMS):
            for start, end in await asyncio.to_thread(self.look, partial(log_queries.gaps, log=log.key, stream=stream)):
                await self._fill_gap(log, stream, max(start, log.base(stream)), end)

    async def _fill_gap(self, log: Log, stream: int, offset: int, end: int) -> None:
        """It ends early if the machine no longer has those bytes."""
        while offset < end:
            request = ReadLog(order=log.launch, stream=stream, offset=offset - log.base(stream), length=end - offset)
            async with asyncio.timeout(_SECONDS_FOR_A_READ):
                data = (await self._ask(log.machine, request)).data
            if not data:
                return
            chunk = Chunk(stream, offset, data)
            await self._write(partial(self._store.fill_gap, log.job, log.key, chunk, end - offset))
            offset += len(data)

    @contextmanager
    def following(self, job: int) -> Iterator[asyncio.Event]:
        """The event is set whenever output of the job has been stored, and when the server stops."""
        if not self._followers:
            for fetcher in self._fetchers.values():
                fetcher.fetch_now()
        stored = asyncio.Event()
        self._followers.setdefault(job, set()).add(stored)
        try:
            yield stored
        finally:
            self._followers[job].remove(stored)
            if not self._followers[job]:
                del self._followers[job]

    async def discard(self, job: int, tasks: Mapping[int, int] | None) -> None:
        """Remove a deleted job's logs, or those of some tasks up to a try. Safe to repeat. Raises StoreError."""
        while not await self._write(partial(self._store.discard_some, job, tasks)):
            pass
        for fetcher in self._fetchers.values():
            fetcher.recheck_kept()
        self._wake([job])

    def look(self, query: Callable[[View], T]) -> T:
        """Run one of `log_queries` on the database of logs. Any thread may call this."""
        with self._reader.view() as view:
            return query(view)

    async def read_stored(self, log: Log, stream: int, offset: int, length: int) -> Chunk | None:
        query = partial(log_queries.chunk_at, log=log.key, stream=stream, offset=offset, length=length)
        is_small = min(length, log.size(stream) - offset) <= _SMALL_READ
        return self.look(query) if is_small else await asyncio.to_thread(self.look, query)

    async def read(self, log: Log, stream: int, offset: int, length: int) -> Excerpt:
        """Some bytes from `offset`. What the server lacks comes from the machine, or else is passed over."""
        start = self.look(partial(log_queries.entry_start, log=log.key, stream=stream, offset=offset))
        if start is not None and start <= offset:
            chunk = await self.read_stored(log, stream, offset, length)
            if chunk is not None and chunk.offset == offset:
                return Excerpt(offset=offset, data=chunk.data)
            # It has just been dropped for a newer tail, or discarded.
            start = chunk.offset if chunk else None
        if start is None and log.ended:
            return Excerpt(offset=offset)
        found = await self._read_on_machine(log, stream, offset, min(length, start - offset) if start else length)
        if isinstance(found, bytes) and (found or start is None):
            return Excerpt(offset=offset, data=found)
        obstacle = found if isinstance(found, Obstacle) else Obstacle.GONE
        if chunk := await self.read_stored(log, stream, offset, length):
            return Excerpt(offset=chunk.offset, data=chunk.data, obstacle=obstacle if chunk.offset > offset else None)
        # The machine lets go of a log as soon as all of it has arrived, which may have been just now.
        if (latest := self.look(partial(log_queries.log_by_key, job=log.job, key=log.key))) not in (None, log):
            return await self.read(latest or log, stream, offset, length)
        return Excerpt(offset=offset, obstacle=obstacle)

    async def history(self, log: Log) -> tuple[tuple[Interval, ...], bool]:
        """What its process has used over time, and False if its machine may know more but does not answer."""
        is_current = bool(log.ended)
        if not log.ended:
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_SECONDS_FOR_A_HISTORY):
                    reply = await self._ask(log.machine, ReadHistory(order=log.launch))
                if reply.history:
                    return reply.history, True
                is_current = reply.error is None
        return self.look(partial(log_queries.history, log=log.key)), is_current

    async def _read_on_machine(self, log: Log, stream: int, offset: int, length: int) -> bytes | Obstacle:
        request = ReadLog(order=log.launch, stream=stream, offset=offset - log.base(stream), length=length)
        if request.offset < 0:
            return Obstacle.GONE
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_READ):
                reply = await self._ask(log.machine, request)
        except (ConnectionError, TimeoutError):
            with self._scheduler.view() as view:
                return Obstacle.OUT_OF_REACH if log_queries.may_return(view, log.machine) else Obstacle.GONE
        return Obstacle.GONE if reply.error else reply.data

    def _pause(self) -> float:
        return _FOLLOWED_PAUSE if self._followers else _USUAL_PAUSE

    async def _append(self, machine: str, batch: LogBatch) -> list[Receipt]:
        jobs = {update.name.job for update in batch.updates}

        def append() -> list[Receipt]:
            # Asked on this thread, so that the discard of a job which is deleted meanwhile comes afterwards.
            with self._scheduler.view() as view:
                existing = log_queries.existing_jobs(view, jobs)
            return self._store.append(machine, batch.updates, existing)

        writing = self._write(append)
        # The followers hear of it even if the machine goes away meanwhile.
        writing.add_done_callback(partial(self._appended, jobs))
        return await asyncio.shield(writing)

    def _appended(self, jobs: set[int], writing: asyncio.Future[list[Receipt]]) -> None:
        fault = str(writing.exception() or "")
        if fault and fault != self._fault:
            _log.error("Logs cannot be stored in %s, and wait on their machines: %s", self._store.path, fault)
        elif self._fault and not fault:
            _log.warning("Logs are stored again.")
        self._fault = fault
        self._wake(jobs)

    def _write(self, work: Callable[[], T]) -> asyncio.Future[T]:
        try:
            return asyncio.get_running_loop().run_in_executor(self._writer, work)
        except RuntimeError as fault:
            raise StoreError(f"logs cannot be written now: {fault}") from fault

    def _wake(self, jobs: Collection[int]) -> None:
        for job in jobs:
            for stored in self._followers.get(job, ()):
                stored.set()
