"""Answers the server's questions about logs. A question waits here until there is something to tell."""

import asyncio
from concurrent.futures import Executor

from batchyard.agent.files.spool import Spool
from batchyard.agent.files.spool_file import SpoolFile
from batchyard.agent.orders.process_table import ProcessTable
from batchyard.model.protocol.file_requests import LARGEST_READ, FetchLogs, FileReply, ReadHistory, ReadLog
from batchyard.model.protocol.log_shipping import LogBatch

# Each look costs two system calls for each running launch, so with many of them the looks are further apart.
_SECONDS_PER_LOG = 0.0005
_LONGEST_PAUSE = 1.0


class LogShipper:
    def __init__(self, spool: Spool, process_table: ProcessTable, threads: Executor) -> None:
        self._loop = asyncio.get_running_loop()
        self._spool = spool
        self._process_table = process_table
        self._threads = threads
        self._waiting: asyncio.Future[FileReply] | None = None
        self._pause = 0.0
        self._timer: asyncio.TimerHandle | None = None
        spool.on_open = self._plan_look

    def fetch(self, request: FetchLogs) -> asyncio.Future[FileReply]:
        self.hang_up()
        self._spool.acknowledge(request.receipts)
        if request.offer_kept:
            self._spool.offer_kept()
        reply = self._waiting = self._loop.create_future()
        if request.pause is None:
            self._spool.link_all()
            self._answer(self._take())
        else:
            self._pause = request.pause
            self._plan_look()
        return reply

    def read(self, request: ReadLog) -> asyncio.Future[FileReply]:
        file = self._spool.find(request.order, request.stream)
        return self._loop.run_in_executor(self._threads, _read, file, request)

    def read_history(self, request: ReadHistory) -> asyncio.Future[FileReply]:
        reply: asyncio.Future[FileReply] = self._loop.create_future()
        reply.set_result(FileReply(history=tuple(self._spool.history(request.order))))
        return reply

    def hang_up(self) -> None:
        """The server that asked has gone, or has asked again."""
        self._answer(LogBatch())

    def _plan_look(self) -> None:
        # With no log there is no timer, so an idle agent sleeps.
        if self._waiting is not None and self._timer is None and (count := len(self._spool)):
            pause = max(self._pause, min(count * _SECONDS_PER_LOG, _LONGEST_PAUSE))
            self._timer = self._loop.call_later(pause, self._look)

    def _look(self) -> None:
        self._timer = None
        if (batch := self._take()).updates:
            self._answer(batch)
        else:
            self._plan_look()

    def _take(self) -> LogBatch:
        return self._spool.take({entry.order for entry in self._process_table.under(())}.__contains__)

    def _answer(self, batch: LogBatch) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._waiting is not None:
            self._waiting.set_result(FileReply(logs=batch))
        self._waiting = self._timer = None


def _read(file: SpoolFile | None, request: ReadLog) -> FileReply:
    if file is None or not file.has(request.offset):
        return FileReply(error="FileNotFound")
    try:
        return FileReply(data=file.read(request.offset, min(request.length, LARGEST_READ)))
    except OSError as error:
        return FileReply(error="FileAccessDenied", reason=f"{error.strerror}.")
