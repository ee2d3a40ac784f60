"""Carries out a Collect: a task's outputs go to storage, what it was given goes away, and the rest is counted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from batchyard.agent.files.copying import in_thread
from batchyard.agent.files.users import User
from batchyard.agent.private.carry import own_contents
from batchyard.agent.private.contents import Contents, remove
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.selection import Selection, select
from batchyard.agent.private.workspace import Workspace, manifest_name
from batchyard.agent.process.transfers import TransferRunner
from batchyard.host.descriptors import Descriptor
from batchyard.model.errors import shorten
from batchyard.model.protocol.directories import Directory, Entry, Kind, stored_folder, task_route
from batchyard.model.protocol.messages import Collect, PrivateDirectory
from batchyard.model.protocol.transfers import StoreDirectory, TransferResult
from batchyard.model.records import Failure, FileTally
from batchyard.model.specs.files import OWN_SCHEME
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.transfer.faults import encodable

_MOST_NAMES = 3
# Python writes this beside any module that it imports, and nobody misses it.
_CACHE = "__pycache__"


class Collection:
    """For the holder of the task's lock. Raises OSError."""

    def __init__(
        self,
        workspace: Workspace,
        transfers: TransferRunner,
        order: Collect,
        user: User | None,
        environment: Mapping[str, str],
        task_directory: str,
    ) -> None:
        assert order.launch.private is not None
        self._workspace = workspace
        self._transfers = transfers
        self._order = order
        self._private: PrivateDirectory = order.launch.private
        self._user = user.name if user else None
        self._environment = environment
        self._task_directory = task_directory
        self._working = str(workspace.working(self._private))
        self._number = order.launch.try_number

    async def run(self, folder: Descriptor) -> tuple[FileTally | None, Failure | None]:
        """There is no tally if the last one still holds."""
        survey, own, selection = await in_thread(partial(self._examine, folder))
        if self._private.is_stored and not survey.manifest.ready and not own:
            # The try ended before the stored files were here. To commit their absence would delete them.
            return None, None
        result = TransferResult()
        if self._must_store(survey, selection):
            survey.manifest.has_uploaded = True
            await in_thread(partial(_save_if_possible, survey))
            result = await self._transfers.attempt(self._transfer(selection))
        await in_thread(partial(self._tidy, folder, survey, own, result))
        return self._tally(selection, result), result.failure

    def _examine(self, folder: Descriptor) -> tuple[Survey, Contents, Selection]:
        survey = Survey(folder, self._private.rank).look()
        own = own_contents(folder, survey, self._private.ranks)
        return survey, own, select(own, self._order.patterns, self._working, self._environment)

    def _must_store(self, survey: Survey, selection: Selection) -> bool:
        private = self._private
        may_have_outputs = private.is_stored or private.generation > 0 or survey.manifest.has_uploaded
        may_be_stale = may_have_outputs and bool(self._order.patterns or self._order.stores_all)
        return may_be_stale or bool(selection.outside or self._to_store(selection))

    def _to_store(self, selection: Selection) -> tuple[Entry, ...]:
        return tuple(entry for entry in selection.entries if entry.is_output or self._order.stores_all)

    def _transfer(self, selection: Selection) -> StoreDirectory:
        private = self._private
        return StoreDirectory(
            storage=None,
            user=self._user,
            directory=self._working,
            task_directory=self._task_directory,
            route=f"{task_route(private)}/stored",
            folder=self._stored_folder(),
            contents=Directory(
                generation=private.generation,
                rank=private.rank,
                ranks=private.ranks,
                number=self._number,
                entries=self._to_store(selection),
            ),
            patterns={position: self._order.patterns[position] for position in selection.outside},
            environment=dict(self._environment) if selection.outside else {},
        )

    def _stored_folder(self) -> str:
        private = self._private
        home = stored_folder(private.outputs_folder, private.task_id, private.generation, private.rank)
        return f"{home}/{self._number}"

    def _tidy(self, folder: Descriptor, survey: Survey, own: Contents, result: TransferResult) -> None:
        """The outputs are safe by now, so a fault here costs only disk space until the directory is discarded."""
        with suppress(OSError), survey.open() as working:
            remove(working, survey.untouched)
        manifest = survey.manifest
        manifest.ready = self._number
        manifest.outputs = {each.path: own[each.path] for each in result.stored if each.is_output and each.path in own}
        if survey.written or manifest.has_uploaded or self._order.launch.is_member:
            _save_if_possible(survey)
            return
        with suppress(OSError):
            remove(folder, [manifest_name(survey.rank)])
        self._workspace.remove_if_empty(self._private)

    def _tally(self, selection: Selection, result: TransferResult) -> FileTally:
        outputs = [entry for entry in result.stored if entry.is_output]
        delivered, stored = {entry.path for entry in outputs}, {entry.path for entry in result.stored}
        left = [entry for entry in selection.entries if entry.path not in delivered and _is_worth_telling(entry)]
        is_in_storage = self._order.stores_all and stored.issuperset(entry.path for entry in left)
        place = f"{OWN_SCHEME}://{OUTPUTS_CONTAINER}/{self._stored_folder()}" if is_in_storage else self._working
        return FileTally(
            outputs=_count(outputs),
            matched=tuple(sorted({*selection.matched, *result.matched})),
            left=len(left),
            left_bytes=sum(entry.size for entry in left),
            left_names=tuple(shorten(encodable(entry.path)) for entry in _largest(left)),
            place=encodable(place) if left else "",
            unstored=sum(entry.is_output for entry in left),
        )


def _save_if_possible(survey: Survey) -> None:
    """A full disk must not keep the outputs from going to storage."""
    with suppress(OSError):
        survey.save()


def _is_worth_telling(entry: Entry) -> bool:
    return entry.kind is not Kind.FOLDER and (entry.is_output or _CACHE not in entry.path.split("/"))


def _count(outputs: Sequence[Entry]) -> int:
    """Folders count only where there is nothing else, so that any output is at least one."""
    return sum(entry.kind is not Kind.FOLDER for entry in outputs) or min(len(outputs), 1)


def _largest(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry.size)[:_MOST_NAMES]
