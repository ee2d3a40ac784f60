"""Runs the processes that model/protocol/transfers.py describes."""

import asyncio
import json
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from batchyard.agent.errors import RefusalError
from batchyard.agent.process.subprocesses import IdleProcesses, Subprocess
from batchyard.agent.process.supervisor import Supervisor
from batchyard.host.installation import module_command
from batchyard.model import tokens
from batchyard.model.protocol.directories import LARGEST_ENCLOSED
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
# Of outputs that would have fitted in parcels. A server's crash leaves hundreds, which more processes only slow down.
_MOST_SMALL_AT_ONCE = 4
_FAILURE_CODES = {
    Fetch: "BlobDownloadMiscError",
    Unpack: "ApplicationPackageError",
    Deliver: "FileUploadMiscError",
    FetchInputs: "BlobDownloadMiscError",
    Restore: "BlobDownloadMiscError",
    SaveDirectory: "FileUploadMiscError",
    StoreDirectory: "FileUploadMiscError",
}
# A sweep has these for each task, and a process takes far longer to start than to move a small file.
_SHARING_PROCESSES = (Deliver, FetchInputs, StoreDirectory)


class TransferRunner:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._storage: StorageAccess | None = None
        # With the scope of each one's token.
        self._running: dict[Subprocess, str] = {}
        self._idle = IdleProcesses()
        self._room = {kind: asyncio.Semaphore(_MOST_AT_ONCE) for kind in _FAILURE_CODES}
        self._room_for_small = asyncio.Semaphore(_MOST_SMALL_AT_ONCE)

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
        transfer = replace(transfer, stays=isinstance(transfer, _SHARING_PROCESSES) and not variables)
        async with self._room_for_small if _is_small(transfer) else self._room[type(transfer)]:
            # One that has died while it waited must not fail the transfer, which is safe to repeat.
            child = self._idle.take(_client(transfer)) if transfer.stays else None
            if child and (result := await self._ask(child, transfer)):
                return result
            try:
                child = Subprocess(self._supervisor, module_command("batchyard.transfer"), variables, keeps_all=True)
            except OSError as error:
                return _breakdown(transfer, f"cannot be started: {error.strerror}")
            if result := await self._ask(child, transfer):
                return result
        return _breakdown(transfer, f"gave no result: {child.exited.result().last_words.splitlines()[-1]}")

    async def close(self) -> None:
        """For when no transfer runs any more."""
        await self._idle.close()

    async def _ask(self, child: Subprocess, transfer: Transfer) -> TransferResult | None:
        """None if the process has exited without a result."""
        storage = self._storage and _narrowed(self._storage, transfer.scope)
        child.write(_line(replace(transfer, storage=storage)))
        self._running[child] = transfer.scope
        try:
            result = await child.next_answer(TransferResult)
        finally:
            del self._running[child]
        if result is not None and transfer.stays:
            self._idle.keep(child, _client(transfer))
        else:
            await child.outcome()
        return result


def _client(transfer: Transfer) -> tuple[str | None, str]:
    """A process serves one user and one job, so no job's token passes through another's process."""
    return transfer.user, transfer.scope


def _is_small(transfer: Transfer) -> bool:
    """The size of what lies outside the directory, or behind a link, is not known."""
    if not isinstance(transfer, StoreDirectory) or transfer.patterns:
        return False
    entries = transfer.contents.entries
    return sum(each.size for each in entries) <= LARGEST_ENCLOSED and not any(each.target for each in entries)


def _narrowed(storage: StorageAccess, scope: str) -> StorageAccess:
    """A transfer goes where a user has said, and often as that user, so it must not hold the agent's own token."""
    return storage if scope == tokens.STORAGE_SCOPE else replace(storage, token=tokens.narrow(storage.token, scope))


def _line(message: Transfer | StorageAccess) -> bytes:
    """Unlike msgspec's encoder, this one takes the names of files that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def _breakdown(transfer: Transfer, cause: str) -> TransferResult:
    message = f"The transfer's process {cause}."
    return TransferResult(failure=Failure(code=_FAILURE_CODES[type(transfer)], message=message, category="servererror"))
