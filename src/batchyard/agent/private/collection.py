"""Collects a directory: a task's outputs go to storage, what it was given goes away, and the rest is counted."""

import os
import stat
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict

from batchyard.agent.files.copying import in_thread
from batchyard.agent.files.rights import Rights
from batchyard.agent.files.users import User
from batchyard.agent.private.carry import open_as, own_contents
from batchyard.agent.private.contents import Contents, remove
from batchyard.agent.private.given import take_away
from batchyard.agent.private.handing_on import Movers, hand_on
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.moving import awaits_restoring
from batchyard.agent.private.selection import Selection, select, versioned
from batchyard.agent.private.workspace import Workspace, manifest_name, ranks_in
from batchyard.agent.process.transfers import TransferRunner
from batchyard.host.descriptors import Descriptor, open_entry, read_exactly
from batchyard.model.blobs import check_blob_name
from batchyard.model.errors import shorten
from batchyard.model.protocol.directories import (
    LARGEST_ENCLOSED,
    Delivery,
    Directory,
    Entry,
    Kind,
    ancestors,
    stored_folder,
    task_route,
)
from batchyard.model.protocol.messages import Collect, Parcel, PrivateDirectory
from batchyard.model.protocol.transfers import StoreDirectory, TransferResult
from batchyard.model.records import Failure, FileTally
from batchyard.transfer.faults import encodable

_MOST_NAMES = 3
# A task that has written more entries gets no parcel. So few can be packed on the event loop.
_MOST_PACKED = 64
# Python writes this beside any module that it imports, and nobody misses it.
_CACHE = "__pycache__"


class Collected(NamedTuple):
    # None if the last one still holds.
    tally: FileTally | None = None
    failure: Failure | None = None
    # Whether storage now has all that the task has on this machine.
    is_complete: bool = False


class Collection:
    """For the holder of the task's lock. Raises OSError."""

    def __init__(
        self,
        workspace: Workspace,
        transfers: TransferRunner,
        movers: Movers,
        order: Collect,
        user: User | None,
        environment: Mapping[str, str],
        task_directory: str,
    ) -> None:
        assert order.launch.private is not None
        self._workspace = workspace
        self._transfers = transfers
        self._movers = movers
        self._order = order
        self._private: PrivateDirectory = order.launch.private
        self._user = user
        self._environment = environment
        self._task_directory = task_directory
        self._working = str(workspace.working(self._private))
        self._number = order.launch.try_number

    async def run(self, folder: Descriptor) -> Collected:
        if await in_thread(partial(awaits_restoring, folder, self._private)):
            # The try ended before the stored files were here. To commit what is here would replace newer work.
            return Collected(is_complete=True)
        survey, own, selection = await in_thread(partial(self._examine, folder))
        result, is_due = TransferResult(), self._must_store(survey, selection)
        if is_due:
            survey.manifest.has_uploaded = True
            await in_thread(partial(_save_if_possible, survey))
            result = await self._transfers.attempt(await in_thread(partial(self._transfer, survey, selection)))
        is_up_to_date = result.failure is None if is_due else not self._private.is_stored
        is_complete = is_up_to_date and ranks_in(folder) == [survey.rank] and _covers(result.stored, survey.written)
        await self._hand_on_and_tidy(survey, own, result.stored)
        return Collected(self._tally(selection, result), result.failure, is_complete)

    async def pack(self, folder: Descriptor) -> Parcel | None:
        """In place of `run`, for a task that has nothing in storage. None if its outputs need a transfer."""
        survey, parcel = await in_thread(partial(self._pack, folder))
        if parcel is not None:
            await self._hand_on_and_tidy(survey, survey.written, _entries_of(parcel))
        return parcel

    def pack_now(self, folder: Descriptor) -> Parcel | None:
        """The same, for a directory with no files to hand on. It blocks."""
        survey, parcel = self._pack(folder)
        if parcel is not None:
            self._tidy(survey, survey.written, _entries_of(parcel), set())
        return parcel

    def _pack(self, folder: Descriptor) -> tuple[Survey, Parcel | None]:
        survey = Survey(folder, self._private.rank).look()
        if len(survey.written) > _MOST_PACKED or survey.manifest.has_uploaded or survey.manifest.seen:
            return survey, None
        selection = select(survey.written, self._order.patterns, self._working, self._environment)
        outputs = versioned((entry for entry in selection.entries if entry.is_output), survey)
        if selection.outside or not _fit_in_parcel(outputs):
            return survey, None
        delivery = None
        if outputs:
            with survey.open() as working:
                enclosed = {each.path: self._read(working, each) for each in outputs if each.kind is Kind.FILE}
            delivery = Delivery(**asdict(self._contents(survey, outputs)), enclosed=enclosed)
            survey.manifest.has_uploaded = True
        tally = self._tally(selection, TransferResult(stored=list(outputs)))
        return survey, Parcel(files=tally, is_complete=_covers(outputs, survey.written), delivery=delivery)

    def _read(self, working: Descriptor, entry: Entry) -> bytes:
        """The agent may be root, so it reads no more than the task's account could."""
        rights, (*folders, name) = Rights(self._user.uid if self._user else None), entry.path.split("/")
        with open_as(rights, working, folders) as parent, open_entry(parent, name) as held:
            rights.require(held)
            status = os.fstat(held)
            if not (stat.S_ISREG(status.st_mode) and status.st_size == entry.size):
                raise PermissionError
            with Descriptor(os.open(held.path, os.O_RDONLY | os.O_NONBLOCK)) as file:
                return read_exactly(file, entry.size, 0)

    def _examine(self, folder: Descriptor) -> tuple[Survey, Contents, Selection]:
        survey = Survey(folder, self._private.rank).look()
        own = own_contents(folder, survey, self._private.ranks)
        return survey, own, select(own, self._order.patterns, self._working, self._environment)

    def _must_store(self, survey: Survey, selection: Selection) -> bool:
        private = self._private
        may_have_outputs = private.is_stored or private.generation > 0 or survey.manifest.has_uploaded
        may_be_stale = may_have_outputs and bool(self._order.patterns)
        return may_be_stale or bool(selection.outside) or any(entry.is_output for entry in selection.entries)

    def _transfer(self, survey: Survey, selection: Selection) -> StoreDirectory:
        private = self._private
        outputs = versioned((entry for entry in selection.entries if entry.is_output), survey)
        home = stored_folder(private.outputs_folder, private.task_id, private.task, private.generation, private.rank)
        return StoreDirectory(
            storage=None,
            scope=private.transfer_scope,
            user=self._user.name if self._user else None,
            directory=self._working,
            task_directory=self._task_directory,
            route=f"{task_route(private)}/stored",
            folder=f"{home}/{self._number}",
            contents=self._contents(survey, outputs),
            patterns={position: self._order.patterns[position] for position in selection.outside},
            environment=dict(self._environment) if selection.outside else {},
        )

    def _contents(self, survey: Survey, outputs: tuple[Entry, ...]) -> Directory:
        private = self._private
        # Should this machine be lost, a saved copy may still have those of the other files that have not changed.
        others = survey.written.keys() - {entry.path for entry in outputs} if private.is_stored else ()
        return Directory(
            task=private.task,
            generation=private.generation,
            rank=private.rank,
            ranks=private.ranks,
            number=self._number,
            entries=outputs,
            obsolete=survey.obsolete(),
            elsewhere=(*survey.manifest.passed_over, *sorted(map(survey.version, others))),
        )

    async def _hand_on_and_tidy(self, survey: Survey, own: Contents, stored: Sequence[Entry]) -> None:
        handed_on = await hand_on(survey, self._working, self._workspace.spares, self._movers)
        await in_thread(partial(self._tidy, survey, own, stored, handed_on))

    def _tidy(self, survey: Survey, own: Contents, stored: Sequence[Entry], handed_on: Set[str]) -> None:
        """A fault here costs only disk space until the directory is discarded."""
        with suppress(OSError):
            take_away(survey, handed_on)
        manifest = survey.manifest
        manifest.ready = self._number
        manifest.outputs = {each.path: own[each.path] for each in stored if each.is_output and each.path in own}
        if survey.written or manifest.has_uploaded or self._private.is_stored or self._order.launch.is_member:
            _save_if_possible(survey)
            return
        with suppress(OSError):
            remove(survey.folder, [manifest_name(survey.rank)])
        self._workspace.remove_if_empty(self._private)

    def _tally(self, selection: Selection, result: TransferResult) -> FileTally:
        outputs = [entry for entry in result.stored if entry.is_output]
        delivered = {entry.path for entry in outputs}
        left = [entry for entry in selection.entries if entry.path not in delivered and _is_worth_telling(entry)]
        return FileTally(
            outputs=_count(outputs),
            matched=tuple(sorted({*selection.matched, *result.matched})),
            left=len(left),
            left_bytes=sum(entry.size for entry in left),
            left_names=tuple(shorten(encodable(entry.path)) for entry in _largest(left)),
            place=encodable(self._working) if left else "",
            unstored=sum(entry.is_output for entry in left),
        )


def holds_few_entries(path: str) -> bool:
    """It takes no longer for a huge directory."""
    pending, room = [path], _MOST_PACKED
    while pending and room >= 0:
        with os.scandir(pending.pop()) as entries:
            found = list(islice(entries, room + 1))
            pending += (entry.path for entry in found if entry.is_dir(follow_symlinks=False))
        room -= len(found)
    return room >= 0


def _fit_in_parcel(outputs: Sequence[Entry]) -> bool:
    """A transfer knows what to do about links, and how to tell of a name that storage refuses."""
    if sum(entry.size for entry in outputs) > LARGEST_ENCLOSED:
        return False
    try:
        return all(entry.kind is not Kind.LINK and check_blob_name(entry.path) for entry in outputs)
    except ValueError:
        return False


def _entries_of(parcel: Parcel) -> Sequence[Entry]:
    return parcel.delivery.entries if parcel.delivery else ()


def _save_if_possible(survey: Survey) -> None:
    """A full disk must not keep the outputs from going to storage."""
    with suppress(OSError):
        survey.save()


def _covers(stored: Sequence[Entry], written: Contents) -> bool:
    paths = {path for entry in stored if not entry.is_outside for path in (entry.path, *ancestors(entry.path))}
    return all(path in paths or _CACHE in path.split("/") for path in written)


def _is_worth_telling(entry: Entry) -> bool:
    return entry.kind is not Kind.FOLDER and (entry.is_output or _CACHE not in entry.path.split("/"))


def _count(outputs: Sequence[Entry]) -> int:
    """Folders count only where there is nothing else, so that any output is at least one."""
    return sum(entry.kind is not Kind.FOLDER for entry in outputs) or min(len(outputs), 1)


def _largest(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry.size)[:_MOST_NAMES]
