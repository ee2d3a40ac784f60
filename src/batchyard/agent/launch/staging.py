"""Brings a launch's packages and files to its node, and takes its output files away."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.agent.files.copying import Copier
from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.launch.folder_guard import FolderGuard
from batchyard.agent.launch.launcher import Launcher, Prepared
from batchyard.agent.launch.private_directories import PrivateDirectories
from batchyard.agent.private.handing_on import Movers
from batchyard.agent.private.refresh import needs_refreshing
from batchyard.agent.process.transfers import TransferRunner
from batchyard.model import layout
from batchyard.model.identity import Purpose
from batchyard.model.protocol.messages import Launch, Upload
from batchyard.model.protocol.transfers import Deliver, Fetch, Unpack
from batchyard.model.records import Package
from batchyard.model.tokens import STORAGE_SCOPE

# Lies in a task's directory until all its files are there. Being on disk, it also tells the next agent.
_INCOMPLETE = ".fetching"


def needs_staging(launch: Launch) -> bool:
    return bool(
        launch.resource_files or launch.common_files or launch.packages or launch.cwd_inode
    ) or needs_refreshing(launch)


class Staging:
    """Its coroutines raise RefusalError."""

    def __init__(self, nodes: Nodes, launcher: Launcher, transfers: TransferRunner, movers: Movers) -> None:
        self.private = PrivateDirectories(nodes, launcher, transfers, movers)
        self._nodes = nodes
        self._launcher = launcher
        self._transfers = transfers
        self._folders = FolderGuard()
        self._unpacking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def stage(self, launch: Launch) -> Prepared:
        if launch.cwd and launch.resource_files:
            message = "A task that runs in place cannot have resourceFiles, which would replace the folder's own."
            raise RefusalError("ResourceFileCreateFailed", message)
        if launch.cwd_inode:
            await self._folders.require(launch.cwd, launch.cwd_inode)
        # A private directory gets its own files anew for every try.
        own = launch if launch.private is None else replace(launch, resource_files=(), working_files="")
        fetches = bool(own.resource_files or own.common_files or own.working_files) and not self._was_fetched(own)
        prepared = self._launcher.prepare(launch)
        try:
            if fetches:
                self._mark_incomplete(prepared.parts)
            await self.unpack(launch.node_id, launch.packages)
            self._launcher.guard_packages(launch)
            if fetches:
                await self._fetch(own, prepared)
            if needs_refreshing(launch):
                await self.private.refresh(launch, prepared.user)
        except BaseException:
            prepared.close()
            raise
        return prepared

    async def unpack(self, node_id: str, packages: Sequence[Package]) -> None:
        root = f"{self._nodes.path}/{node_id}"
        for package in packages:
            path = f"{root}/{package.directory}"
            # Launches that want the same package wait here, where they cost no process.
            async with self._unpacking.setdefault(path, asyncio.Lock()):
                if package.problem or not os.path.isdir(path):
                    unpack = Unpack(storage=None, scope=STORAGE_SCOPE, node_root=root, packages=(package,))
                    await self._transfers.run(unpack)

    async def upload(self, upload: Upload) -> None:
        user = self._launcher.user_of(upload.launch)
        environment = self._launcher.environments.on_host(upload.launch, user)
        paths = self._launcher.environments.paths(upload.launch)
        await self._transfers.run(
            Deliver(
                storage=None,
                scope=upload.launch.transfer_scope(Purpose.DELIVER),
                user=user.name if user else None,
                task_directory=paths.task,
                working_directory=paths.working,
                files=upload.files,
                environment=environment,
                prefix=upload.prefix,
            ),
            self._launcher.interception.variables(upload.launch, os.environ),
        )

    async def _fetch(self, launch: Launch, prepared: Prepared) -> None:
        task = self._nodes.path.joinpath(*prepared.parts)
        user = prepared.user.name if prepared.user else None
        if launch.working_files:
            await self._copy_package(path_parts(launch.node_id, launch.working_files), prepared)
        for directory, files in ((task.parent, launch.common_files), (task / layout.WORKING, launch.resource_files)):
            if files:
                scope = launch.transfer_scope(Purpose.FETCH)
                fetch = Fetch(storage=None, scope=scope, user=user, directory=str(directory), files=files)
                await self._transfers.run(fetch, self._launcher.interception.variables(launch, os.environ))
        with suppress(OSError), self._nodes.open(prepared.parts) as held:
            os.unlink(_INCOMPLETE, dir_fd=held)

    async def _copy_package(self, package: tuple[str, ...], prepared: Prepared) -> None:
        copier, working = Copier(prepared.user), (*prepared.parts, layout.WORKING)
        try:
            with self._nodes.open(package) as source, self._nodes.open(working) as target:
                await copier.run(partial(copier.copy_folder, source, target))
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", working)) from error

    def _was_fetched(self, launch: Launch) -> bool:
        # A launch that resumes shares its directory with another, whose fetch says nothing about this one's.
        if launch.retry and not launch.resumes:
            with suppress(OSError), self._nodes.open(path_parts(launch.node_id, launch.directory)) as task:
                names = os.listdir(task.path)
                return layout.WORKING in names and _INCOMPLETE not in names
        return False

    def _mark_incomplete(self, parts: tuple[str, ...]) -> None:
        try:
            with suppress(FileExistsError), self._nodes.open(parts) as task:
                os.close(os.open(_INCOMPLETE, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=task))
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", parts)) from error
