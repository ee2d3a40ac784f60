"""Runs the processes that model/protocol/transfers.py describes."""

import asyncio
import json
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from batchyard.agent.errors import RefusalError
from batchyard.agent.process.subprocesses import Subprocess
from batchyard.agent.process.supervisor import Supervisor
from batchyard.host.installation import module_command
from batchyard.model import tokens
from batchyard.model.protocol.transfers import (
    Deliver,
    Fetch,
    FetchInputs,
    Restore,
    SaveDirectory,
    StoreDirectory,
    Transfer,
    TransferResult,
    Unpack,
)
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
    SaveDirectory: "FileUploadMiscError",
    StoreDirectory: "FileUploadMiscError",
}


class TransferRunner:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._storage: StorageAccess | None = None
        # With the scope of each one's token.
        self._running: dict[Subprocess, str] = {}
        self._room = {kind: asyncio.Semaphore(_MOST_AT_ONCE) for kind in _FAILURE_CODES}

    def use(self, storage: StorageAccess | None) -> None:
        if storage is not None and storage != self._storage:
            for child, scope in self._running.items():
                child.write(_line(_narrowed(storage, scope)))
        self._storage = storage

    async def run(self, transfer: Transfer, variables: Mapping[str, str] | None = None) -> TransferResult:
        """Raises RefusalError."""
        result = await self.attempt(transfer, variables)
        if result.failure is not None:
            raise RefusalError.of(result.failure)
        return result

    async def attempt(self, transfer: Transfer, variables: Mapping[str, str] | None = None) -> TransferResult:
        """The transfer gets the storage of the moment at which it starts."""
        async with self._room[type(transfer)]:
            try:
                child = Subprocess(self._supervisor, module_command("batchyard.transfer"), variables, keeps_all=True)
            except OSError as error:
                return _breakdown(transfer, f"cannot be started: {error.strerror}")
            storage = self._storage and _narrowed(self._storage, transfer.scope)
            child.write(_line(replace(transfer, storage=storage)))
            self._running[child] = transfer.scope
            try:
                outcome = await child.outcome()
            finally:
                del self._running[child]
        try:
            return msgspec.json.decode(outcome.stdout, type=TransferResult)
        except msgspec.DecodeError:
            return _breakdown(transfer, f"gave no result: {outcome.last_words.splitlines()[-1]}")


def _narrowed(storage: StorageAccess, scope: str) -> StorageAccess:
    """A transfer goes where a user has said, and often as that user, so it must not hold the agent's own token."""
    return storage if scope == tokens.STORAGE_SCOPE else replace(storage, token=tokens.narrow(storage.token, scope))


def _line(message: Transfer | StorageAccess) -> bytes:
    """Unlike msgspec's encoder, this one takes the names of files that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def _breakdown(transfer: Transfer, cause: str) -> TransferResult:
    message = f"The transfer's process {cause}."
    return TransferResult(failure=Failure(code=_FAILURE_CODES[type(transfer)], message=message, category="servererror"))
