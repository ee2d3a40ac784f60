"""The steps in a private directory's life that take time. Those of one task take turns."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from batchyard.agent.clock import ended
from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.users import User
from batchyard.agent.launch.launcher import Launcher
from batchyard.agent.private import moving
from batchyard.agent.private.collection import Collected, Collection, holds_few_entries
from batchyard.agent.private.handing_on import Movers
from batchyard.agent.private.refresh import Refresh
from batchyard.agent.process.transfers import TransferRunner
from batchyard.model.protocol.messages import Collect, Launch, Parcel, Save, Uploaded
from batchyard.model.records import Failure
from batchyard.model.times import Instant


class PrivateDirectories:
    """Its coroutines raise RefusalError."""

    def __init__(self, nodes: Nodes, launcher: Launcher, transfers: TransferRunner, movers: Movers) -> None:
        self._nodes = nodes
        self._launcher = launcher
        self._workspace = launcher.workspace
        self._transfers = transfers
        self._movers = movers
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    async def refresh(self, launch: Launch, user: User | None) -> None:
        assert launch.private is not None
        async with self._locks.setdefault(self._workspace.folder(launch.private), asyncio.Lock()):
            try:
                variables = self._launcher.interception.variables(launch, os.environ)
                await Refresh(self._workspace, self._nodes, self._transfers, launch, user).run(variables)
            except OSError as error:
                working = str(self._workspace.working(launch.private))
                raise RefusalError.of(directory_failure(error, "fill", (working,))) from error

    async def collect(self, order: Collect, start_time: Instant) -> Uploaded:
        private, user = order.launch.private, self._launcher.user_of(order.launch)
        assert private is not None
        environment = self._launcher.environments.on_host(order.launch, user)
        collection = Collection(
            self._workspace,
            self._transfers,
            self._movers,
            order,
            user,
            environment,
            self._launcher.environments.paths(order.launch).task,
        )
        async with self._locks.setdefault(self._workspace.folder(private), asyncio.Lock()):
            try:
                if not self._workspace.folder(private).is_dir():
                    # A try that left nothing may still have stale outputs, or some outside its directory.
                    os.close(self._workspace.provide(private))
                with self._workspace.open_folder(private) as folder:
                    collected = await collection.run(folder)
            except OSError as error:
                message = f"The task's files cannot be collected from its directory: {error.strerror}."
                collected = Collected(failure=_unstored(message))
        result = ended(Uploaded, order.order, start_time, collected.failure)
        return replace(result, files=collected.tally, is_complete=collected.is_complete)

    def pack_now(self, launch: Launch) -> Parcel | None:
        """For a directory that was given no files. A thread would cost more than the work."""
        assert launch.private is not None
        with suppress(OSError, RefusalError):
            is_in_use = self._workspace.folder(launch.private) in self._locks
            if not is_in_use and holds_few_entries(str(self._workspace.working(launch.private))):
                with self._workspace.open_folder(launch.private) as folder:
                    return self._packing(launch).pack_now(folder)
        return None

    async def pack(self, launch: Launch) -> Parcel | None:
        """None leaves the directory to a Collect, which will tell of any fault."""
        assert launch.private is not None
        async with self._locks.setdefault(self._workspace.folder(launch.private), asyncio.Lock()):
            with suppress(OSError, RefusalError), self._workspace.open_folder(launch.private) as folder:
                return await self._packing(launch).pack(folder)
        return None

    def _packing(self, launch: Launch) -> Collection:
        assert launch.outputs is not None
        order = Collect(order=launch.order, launch=launch, patterns=launch.outputs)
        # A job whose patterns need variables or the task's directory gets no parcels.
        return Collection(self._workspace, self._transfers, self._movers, order, self._launcher.user_of(launch), {}, "")

    async def save(self, order: Save) -> None:
        async with self._locks.setdefault(self._workspace.folder(order.private), asyncio.Lock()):
            try:
                if self._workspace.folder(order.private).is_dir():
                    with self._workspace.open_folder(order.private) as folder:
                        await moving.save(self._workspace, self._transfers, folder, order)
            except OSError as error:
                raise RefusalError.of(_unstored(f"The task's directory cannot be read: {error.strerror}.")) from error

    def remove_if_unused(self, launch: Launch) -> bool:
        """After a try: whether it left nothing to collect, either here or in storage."""
        private = launch.private
        if private is None or private.is_stored or private.generation or launch.is_member:
            return False
        return self._workspace.remove_if_empty(private)


def _unstored(message: str) -> Failure:
    return Failure(code="FileUploadMiscError", message=message, category="servererror")
