"""Turns stored logs into frames: log by log for a reader, and in their order of arrival for a follower."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from functools import partial

from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import KEEP_ALIVE_SECONDS
from batchyard.api.native.logs.completeness import CompletenessCheck, TryLogs
from batchyard.api.native.logs.selection import LogSelection, SourceNames
from batchyard.api.render.common import failure_info
from batchyard.model.replies.logs import (
    STREAM_NAMES,
    Closed,
    EarlierTry,
    End,
    Frame,
    Output,
    Position,
    Retried,
    Source,
    Unfinished,
)
from batchyard.store.logs import EntryKind
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log, LogEntry
from batchyard.store.queries.view import View

_BYTES_AT_ONCE = 256 * 1024
_MOST_EARLIER_TRIES = 20


class FrameReader:
    """Each stream reads the store at its own pace, so a slow client holds nothing in memory, and holds nobody up."""

    def __init__(self, request: ApiRequest, selection: LogSelection, *, patient: bool) -> None:
        self._request = request
        self._logs = request.service.logs
        self._selection = selection
        self._names = SourceNames(request)
        self._completeness = CompletenessCheck(request, selection, self._names, patient=patient)
        self._position = 0

    async def by_log(self, tail: int | None) -> AsyncGenerator[list[Frame], None]:
        """One try of each task as it is now, or its last lines."""
        await self._completeness.catch_up()
        position, most_tries, has_started = self._logs.look(log_queries.last_position), 0, False
        async for page in self._completeness.pages():
            yield []
            for try_logs in page:
                most_tries, has_started = max(most_tries, try_logs.tries), has_started or bool(try_logs.logs)
                for log in try_logs.logs:
                    if (log.stdout_size or log.stderr_size) and (source := self._names.source(log)):
                        async for frames in self._of_log(log, source, tail):
                            yield frames
                if missing := self._missing(try_logs):
                    yield missing
        yield [End(after=position, tries=most_tries, has_started=has_started)]

    async def follow(self, after: int) -> AsyncGenerator[list[Frame], None]:
        """All that arrives, until the server stops or the job is deleted."""
        self._position, job = after, self._selection.job.key
        exists = partial(log_queries.existing_jobs, keys=[job])
        with self._logs.following(job) as stored:
            while not self._request.service.is_stopping and self._request.read(exists):
                stored.clear()
                async for frames in self._arrived():
                    yield frames
                with suppress(TimeoutError):
                    async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                        await stored.wait()

    async def finish(self, after: int) -> AsyncGenerator[list[Frame], None]:
        """All that has been written so far, and then what of it is missing."""
        self._position = after
        await self._completeness.catch_up()
        missing: list[Frame] = []
        has_started = False
        async for page in self._completeness.pages():
            has_started |= any(try_logs.logs for try_logs in page)
            missing += (frame for each in page if not each.is_whole for frame in self._missing(each))
            yield []
        async for frames in self._arrived():
            yield frames
        yield [*missing, End(after=self._position, has_started=has_started)]

    async def _arrived(self) -> AsyncIterator[list[Frame]]:
        """Up to the present, so that it ends even under a flood."""
        last = self._logs.look(log_queries.last_position)
        if self._position > last:
            # The position is of another history, as after a restore.
            self._position = 0
        while self._position < last:
            yield await asyncio.to_thread(self._next_entries, last)
        yield [Position(after=self._position)]

    def _next_entries(self, last: int) -> list[Frame]:
        job = self._selection.job.key
        entries = self._logs.look(
            partial(log_queries.entries, job=job, after=self._position, most_bytes=_BYTES_AT_ONCE)
        )
        self._position = entries[-1].position if entries else last
        frames = [self._of_entry(entry) for entry in entries if self._selection.covers(entry.log)]
        return [*filter(None, frames), Position(after=self._position)]

    def _of_entry(self, entry: LogEntry) -> Frame | None:
        if entry.kind == EntryKind.END:
            return Closed(log=entry.log.key)
        if entry.kind == EntryKind.BEGIN:
            return self._retried(entry.log)
        if (source := self._names.source(entry.log)) is None:
            return None
        stream = STREAM_NAMES[entry.kind]
        return Output(source=source, stream=stream, offset=entry.start, data=entry.data, is_afresh=entry.afresh)

    def _retried(self, log: Log) -> Retried | None:
        if (task := self._names.task(log.task)) is None:
            return None
        before = self._logs.look(partial(log_queries.try_before, job=log.job, task=log.task, number=log.number))
        first = max(before, log.number - _MOST_EARLIER_TRIES, 1)

        def earlier(view: View) -> list[EarlierTry]:
            return [
                EarlierTry(
                    number=each.number,
                    result=each.result,
                    exit_code=each.exit_code,
                    failure_info=failure_info(each.failure) if each.failure else None,
                )
                for each in view.tries(task, after=first - 1, limit=log.number - first)
                if each.number < log.number
            ]

        return Retried(task_id=task.id, number=log.number, earlier=self._request.read(earlier))

    async def _of_log(self, log: Log, source: Source, tail: int | None) -> AsyncIterator[list[Frame]]:
        for stream, name in STREAM_NAMES.items():
            size = log.size(stream)
            offset = 0 if tail is None or not size else await self._start_of_last_lines(log, stream, tail)
            if offset:
                yield [Output(source=source, stream=name, offset=offset, data=b"", is_first=True)]
            while offset < size and (
                chunk := await self._logs.read_stored(log, stream, offset, min(size - offset, _BYTES_AT_ONCE))
            ):
                offset = chunk.offset + len(chunk.data)
                marks = {"is_afresh": chunk.afresh, "is_last": bool(log.ended) and offset >= size}
                yield [Output(source=source, stream=name, offset=chunk.offset, data=chunk.data, **marks)]

    async def _start_of_last_lines(self, log: Log, stream: int, lines: int) -> int:
        """Reads backwards, so the cost is that of the lines and not of the log."""
        if not lines:
            return log.size(stream)
        # The last byte belongs to the last line, whether or not it is a line end.
        for end in range(log.size(stream) - 1, 0, -_BYTES_AT_ONCE):
            start, block = max(end - _BYTES_AT_ONCE, 0), b""
            while start + len(block) < end:
                excerpt = await self._logs.read(log, stream, start + len(block), end - start - len(block))
                if excerpt.obstacle is not None or not excerpt.data:
                    # The client then meets the same gap, and says so.
                    return start
                block += excerpt.data
            before, *after = block.rsplit(b"\n", lines)
            if len(after) == lines:
                return start + len(before) + 1
            lines -= len(after)
        return 0

    def _missing(self, try_logs: TryLogs) -> list[Frame]:
        sources = filter(None, map(self._names.source, try_logs.unfinished))
        return [*(Unfinished(source=source) for source in sources), *filter(None, [try_logs.absent])]
