"""Makes a private directory ready for a try: the task's own files stay, and all that it is given is put there anew."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

from msgspec.structs import replace

from batchyard.agent.files.copying import Copier, in_thread
from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.users import User
from batchyard.agent.private import moving
from batchyard.agent.private.carry import carry
from batchyard.agent.private.changes import Moment
from batchyard.agent.private.contents import move_in, remove
from batchyard.agent.private.given import Given
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.spares import Spare
from batchyard.agent.private.workspace import Workspace, ranks_in, working_name
from batchyard.agent.process.transfers import TransferRunner
from batchyard.host.descriptors import Descriptor, make_accessible, open_directory
from batchyard.model.identity import Purpose
from batchyard.model.protocol.directories import task_route
from batchyard.model.protocol.messages import Launch, PrivateDirectory
from batchyard.model.protocol.transfers import Fetch, FetchInputs, Restore
from batchyard.model.specs.runs import INPUTS

# In the task's folder. Files are gathered here, so that the manifest has them before the working directory does.
_INCOMING = "incoming"


def needs_refreshing(launch: Launch) -> bool:
    """Most sweeps need only an empty directory, which takes no thread and no manifest."""
    private = launch.private
    if private is None or launch.resumes:
        return False
    is_given_files = launch.working_files or launch.resource_files or private.has_inputs or private.is_stored
    return bool(is_given_files or launch.is_member)


class Refresh:
    """For the holder of the task's lock. Raises OSError or RefusalError."""

    def __init__(
        self, workspace: Workspace, nodes: Nodes, transfers: TransferRunner, launch: Launch, user: User | None
    ) -> None:
        assert launch.private is not None
        self._workspace = workspace
        self._nodes = nodes
        self._transfers = transfers
        self._launch = launch
        self._private: PrivateDirectory = launch.private
        self._user = user.name if user else None
        self._copier = Copier(user)
        self._source = launch.working_files and f"{launch.private.job} {user and user.uid} {launch.working_files}"
        self._incoming_path = str(workspace.folder(launch.private) / _INCOMING)

    async def run(self, variables: Mapping[str, str]) -> None:
        """`variables` are for the process that fetches resource files."""
        private, number = self._private, self._launch.try_number
        with self._workspace.open_folder(private) as folder:
            if await in_thread(partial(self._is_ready, folder)):
                return
            if await in_thread(partial(moving.awaits_restoring, folder, private)):
                await self._restore(folder)
            if self._launch.is_member:
                await self._copier.run(partial(carry, folder, private, number, self._copier))
            survey, is_empty = await in_thread(partial(self._clear, folder))
            # Beside the work of an earlier try, shipped files must be the newer ones, as `make` goes by that.
            with self._incoming(folder, self._source if is_empty else "") as (incoming, spare):
                given = Given(incoming, self._copier, self._source, spare)
                await self._gather(given, variables)
                await in_thread(partial(self._hand_in, given, incoming, survey, is_empty=is_empty))

    def _is_ready(self, folder: Descriptor) -> bool:
        """The members that share a directory each come here, and so does a launch again after the agent's death."""
        survey = Survey(folder, self._private.rank)
        if survey.manifest.ready < self._launch.try_number:
            return False
        with survey.open() as working:
            return self._launch.is_member or not survey.manifest.given or bool(os.listdir(working.path))

    async def _restore(self, folder: Descriptor) -> None:
        """The first launch does this for all the machine's directories, before any member can run."""
        moving.begin_restoring(folder)
        # Storage that has nothing as new as this has lost files, of which these may be the only copies.
        newest = await in_thread(lambda: max(Survey(folder, rank).manifest.ready for rank in ranks_in(folder)))
        found = [await self._restore_one(folder, rank, newest - 1) for rank in self._private.local_ranks]
        if all(found):
            await in_thread(partial(moving.drop_unused, self._workspace, folder, self._private))
        await in_thread(partial(moving.end_restoring, folder, self._private))

    async def _restore_one(self, folder: Descriptor, rank: int, after: int) -> bool:
        with self._workspace.provide(replace(self._private, rank=rank)) as working:
            self._copier.give(working)
        survey = await in_thread(lambda: Survey(folder, rank).look())
        transfer = Restore(
            storage=None,
            scope=self._private.transfer_scope,
            user=self._user,
            directory=self._incoming_path,
            route=f"{task_route(self._private)}/stored",
            rank=rank,
            after=after,
            present=await in_thread(partial(moving.present_versions, survey)),
        )
        with self._incoming(folder) as (incoming, _):
            if restored := (await self._transfers.run(transfer)).restored:
                await in_thread(partial(moving.take_restored, survey, incoming, restored, self._launch.try_number))
        return restored is not None

    def _clear(self, folder: Descriptor) -> tuple[Survey, bool]:
        """Also returns whether the directory is now empty."""
        survey = Survey(folder, self._private.rank)
        with survey.open() as working:
            if survey.manifest.given:
                remove(working, survey.look().untouched)
            if self._private.has_inputs:
                _set_inputs_aside(working)
            return survey, not os.listdir(working.path)

    async def _gather(self, given: Given, variables: Mapping[str, str]) -> None:
        launch, directory = self._launch, self._incoming_path
        if launch.working_files:
            with self._nodes.open(path_parts(launch.node_id, launch.working_files)) as package:
                await self._copier.run(partial(given.ship, package))
        if self._private.has_inputs:
            route = f"{task_route(self._private)}/inputs"
            scope = self._private.transfer_scope
            inputs = FetchInputs(storage=None, scope=scope, user=self._user, directory=directory, route=route)
            await self._transfers.run(inputs)
        if launch.resource_files:
            files, scope = launch.resource_files, launch.transfer_scope(Purpose.FETCH)
            fetch = Fetch(storage=None, scope=scope, user=self._user, directory=directory, files=files)
            await self._transfers.run(fetch, variables)
        if self._private.has_inputs or launch.resource_files:
            await self._copier.run(given.note_fetched)

    def _hand_in(self, given: Given, incoming: Descriptor, survey: Survey, *, is_empty: bool) -> None:
        launch = self._launch
        # The processes of a gang's member may linger, and those of a container are not a shim's.
        given.record(survey.manifest, may_hand_on=not launch.is_member and launch.container is None)
        if is_empty and survey.manifest.given and not launch.is_member:
            self._put_in_place(incoming, survey)
        else:
            self._merge(incoming, survey)

    def _put_in_place(self, incoming: Descriptor, survey: Survey) -> None:
        """One rename does for all files. Should a crash undo it, `_is_ready` finds the directory still empty."""
        folder, name = survey.folder, working_name(survey.rank)
        survey.manifest.moment, survey.manifest.ready = Moment.now(folder), self._launch.try_number
        survey.save(durably=True)
        os.chmod(incoming.path, stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode))
        os.rename(_INCOMING, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _merge(self, incoming: Descriptor, survey: Survey) -> None:
        manifest = survey.manifest
        manifest.moment = Moment()
        # Were this record lost, no retry would refresh the shipped files.
        survey.save(durably=bool(manifest.given))
        if manifest.given:
            with survey.open() as working:
                move_in(incoming, working)
            manifest.moment = Moment.now(survey.folder)
        manifest.ready = self._launch.try_number
        survey.save(durably=bool(manifest.given or manifest.seen))

    @contextmanager
    def _incoming(self, folder: Descriptor, source: str = "") -> Iterator[tuple[Descriptor, Spare | None]]:
        """It is empty, unless there is a spare of that source."""
        self._discard_incoming(folder)
        try:
            spare = self._workspace.spares.take(source, folder, _INCOMING)
            with self._copier.make_folder(folder, _INCOMING, 0o700) as incoming:
                if spare is not None:
                    self._copier.give(incoming)
                yield incoming, spare
        finally:
            with suppress(OSError):
                self._discard_incoming(folder)

    def _discard_incoming(self, folder: Descriptor) -> None:
        remove(folder, [_INCOMING])
        with suppress(FileNotFoundError):
            self._workspace.trash.discard(folder, _INCOMING)


def _set_inputs_aside(working: Descriptor) -> None:
    """Whatever is still in the folder of inputs, the task wrote. It is kept, but must not pass for an input."""
    names = os.listdir(working.path)
    if INPUTS not in names:
        return
    with suppress(NotADirectoryError), open_directory(working, INPUTS) as inputs:
        make_accessible(inputs)
    free = next(name for number in count(1) if (name := f"{INPUTS}.{number}") not in names)
    os.rename(INPUTS, free, src_dir_fd=working, dst_dir_fd=working)
