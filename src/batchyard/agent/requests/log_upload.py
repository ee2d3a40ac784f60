"""Uploads a stretch of the agent's log."""

import asyncio
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from batchyard.agent.errors import RefusalError
from batchyard.agent.orders.process_table import ProcessTable
from batchyard.agent.process.operations import Operation
from batchyard.agent.process.transfers import TransferRunner
from batchyard.host.detached import previous_log
from batchyard.host.home import Home
from batchyard.model import layout
from batchyard.model.protocol.file_requests import FileEntry, FileReply, UploadLogs
from batchyard.model.protocol.messages import Uploaded
from batchyard.model.protocol.transfers import Deliver
from batchyard.model.specs.files import ContainerDestination, Destination, OutputFile, UploadCondition, UploadOptions
from batchyard.model.times import SECOND, Instant
from batchyard.model.tokens import STORAGE_SCOPE

_STAMP = re.compile(rb"(\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d),(\d{3}) ")


class LogUploader:
    def __init__(self, home: Home, transfers: TransferRunner, process_table: ProcessTable) -> None:
        self._log = home.log
        self._scratch = home.path / "excerpts"
        self._transfers = transfers
        self._process_table = process_table
        shutil.rmtree(self._scratch, ignore_errors=True)

    def upload(self, request: UploadLogs) -> asyncio.Future[FileReply]:
        reply: asyncio.Future[FileReply] = asyncio.get_running_loop().create_future()

        async def work(_: Operation[Uploaded]) -> None:
            reply.set_result(await self._upload(request))

        def done(operation: Operation[Uploaded], _: Uploaded | None) -> None:
            self._process_table.remove(operation)
            if not reply.done():
                reply.set_result(FileReply(error="LogUploadFailed", reason="The node is shutting down."))

        # It is no order and has no node's directory, so only a shutdown stops it.
        self._process_table.add(Operation(Uploaded, 0, (), work, done))
        return reply

    async def _upload(self, request: UploadLogs) -> FileReply:
        name = f"{request.directory}/{self._log.name}".lstrip("/")
        file = OutputFile(
            file_pattern=self._log.name,
            destination=Destination(container=ContainerDestination(container_url=request.container_url, path=name)),
            upload_options=UploadOptions(upload_condition=UploadCondition.COMPLETION),
        )
        try:
            self._scratch.mkdir(mode=0o700, exist_ok=True)
            with TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as directory:
                excerpt = Path(directory, layout.WORKING, self._log.name)
                excerpt.parent.mkdir()
                await asyncio.to_thread(self._write_excerpt, excerpt, request)
                status = excerpt.stat()
                await self._transfers.run(
                    Deliver(storage=None, scope=STORAGE_SCOPE, task_directory=directory, files=(file,), environment={})
                )
        except OSError as error:
            return FileReply(error="LogUploadFailed", reason=f"The log cannot be copied: {error.strerror}.")
        except RefusalError as refusal:
            return FileReply(error="LogUploadFailed", reason=refusal.failure.message)
        modified = status.st_mtime_ns // 100
        entry = FileEntry(name=name, is_directory=False, size=status.st_size, modified=modified, mode=status.st_mode)
        return FileReply(entries=(entry,))

    def _write_excerpt(self, excerpt: Path, request: UploadLogs) -> None:
        with excerpt.open("wb") as file:
            for path in (previous_log(self._log), self._log):
                with suppress(FileNotFoundError):
                    file.writelines(_lines_between(path, request.start, request.end))


def _lines_between(path: Path, start: Instant, end: Instant | None) -> Iterator[bytes]:
    """A line with no time of its own, as in a traceback, goes with the one before it."""
    wanted = False
    with path.open("rb") as lines:
        for line in lines:
            if stamp := _STAMP.match(line):
                year, month, day, hour, minute, second, milliseconds = map(int, stamp.groups())
                seconds = int(time.mktime((year, month, day, hour, minute, second, 0, 0, -1)))
                written = seconds * SECOND + milliseconds * SECOND // 1000
                wanted = start <= written and (end is None or written <= end)
            if wanted:
                yield line
