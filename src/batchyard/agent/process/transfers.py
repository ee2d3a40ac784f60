"""Runs the processes that model/protocol/transfers.py describes."""

import asyncio
import json

import msgspec
from msgspec.structs import replace

from batchyard.agent.errors import RefusalError
from batchyard.agent.process.subprocesses import Helper
from batchyard.agent.process.supervisor import Custody
from batchyard.host.installation import module_command
from batchyard.model.protocol.transfers import Deliver, Errand, ErrandResult, Fetch, FetchInputs, Restore, Store, Unpack
from batchyard.model.records import Failure
from batchyard.model.settings import StorageAccess

# Of each kind, so that stalled downloads never hold up results. Each is an interpreter with its own memory.
_MOST_AT_ONCE = 32
_FAILURE_CODES = {
    Fetch: "BlobDownloadMiscError",
    Unpack: "ApplicationPackageError",
    Deliver: "FileUploadMiscError",
    FetchInputs: "BlobDownloadMiscError",
    Restore: "BlobDownloadMiscError",
    Store: "FileUploadMiscError",
}


class Errands:
    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self._storage: StorageAccess | None = None
        self._running: set[Helper] = set()
        self._room = {kind: asyncio.Semaphore(_MOST_AT_ONCE) for kind in _FAILURE_CODES}

    def use(self, storage: StorageAccess | None) -> None:
        if storage is not None and storage != self._storage:
            for helper in self._running:
                helper.write(_line(storage))
        self._storage = storage

    async def run(self, errand: Errand) -> ErrandResult:
        """Raises RefusalError."""
        result = await self.attempt(errand)
        if result.failure is not None:
            raise RefusalError.of(result.failure)
        return result

    async def attempt(self, errand: Errand) -> ErrandResult:
        """The errand gets the storage of the moment at which it starts."""
        async with self._room[type(errand)]:
            try:
                helper = Helper(self._custody, module_command("batchyard.transfer"), keeps_all=True)
            except OSError as error:
                return _breakdown(errand, f"cannot be started: {error.strerror}")
            helper.write(_line(replace(errand, storage=self._storage)))
            self._running.add(helper)
            try:
                outcome = await helper.outcome()
            finally:
                self._running.remove(helper)
        try:
            return msgspec.json.decode(outcome.stdout, type=ErrandResult)
        except msgspec.DecodeError:
            return _breakdown(errand, f"gave no result: {outcome.last_words.splitlines()[-1]}")


def _line(message: Errand | StorageAccess) -> bytes:
    """Unlike msgspec's encoder, this one takes the names of files that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def _breakdown(errand: Errand, cause: str) -> ErrandResult:
    message = f"The transfer's process {cause}."
    return ErrandResult(failure=Failure(code=_FAILURE_CODES[type(errand)], message=message, category="servererror"))
