"""The outputs of `run`'s jobs. Containers hold only plain files, so an index beside them keeps all the rest.

    FOLDER/TASK/PATH                                         the task's outputs
    FOLDER/.directories/TASK/KEY.GENERATION/RANK/TRY/PATH    what an agent has uploaded
    FOLDER/.directories/TASK/KEY.GENERATION/RANK.json        its index: modes, links and folders

An agent uploads files and then commits their index, which is what changes the outputs. A task with one directory has
its files moved there. A gang's are linked, as another rank's commit may yet change where they belong. A commit that
is cut short is completed by the same one again. A task's first outputs, if they are small, come in a parcel instead.
They replace nothing, so the index and the files are laid out aside, and each put in place as a whole folder.

A delivery can outlast its try. So callers pass a check, which is made under the lock that listings take too: whoever
has seen a task complete finds its final outputs.

A deleted task's outputs stay. When a task with another key turns up under its id, they become TASK.deleted-KEY's.
"""

import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from batchyard.model.blobs import check_blob_name
from batchyard.model.errors import BatchError
from batchyard.model.protocol.directories import (
    STORED,
    Delivery,
    Directory,
    Entry,
    Kind,
    Tree,
    ancestors,
    arrange,
    latest,
    stored_folder,
)
from batchyard.model.protocol.messages import Store
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.storage.containers import BlobStore
from batchyard.storage.disk import Inbox, needing_room, sync_directory, write_synced

_MOST_REMEMBERED = 10_000


class _Index(msgspec.Struct, frozen=True):
    directory: Directory
    # Whether an output that is not under its own blob's name lies among the task's outputs.
    is_moved: bool


class OutputStore:
    def __init__(self, containers: BlobStore, inbox: Inbox) -> None:
        self._containers = containers
        self._inbox = inbox
        self._changing = threading.Lock()
        self._removed = deque[str](maxlen=_MOST_REMEMBERED)
        self._writers = Counter[str]()
        self._writers_changed = threading.Condition()

    @contextmanager
    def writing_to(self, folder: str) -> Iterator[None]:
        """A job may be deleted while its files are on their way, and a late write would bring its folder back."""
        with self._writers_changed:
            if folder in self._removed:
                raise BatchError("JobNotFound", "The job has been deleted.")
            self._writers[folder] += 1
        try:
            yield
        finally:
            with self._writers_changed:
                self._writers -= Counter([folder])
                self._writers_changed.notify_all()

    def task_ids(self, folder: str) -> list[str]:
        """Of the tasks that may have outputs, in order."""
        places = (folder, f"{folder}/{STORED}")
        names = {name for place in places for name in self._containers.children(OUTPUTS_CONTAINER, place)}
        return sorted(name for name in names if not name.startswith("."))

    def entries(self, folder: str, task_id: str, task: int | None) -> list[Entry]:
        """A task's outputs, with paths that start with its id. A file needs no index to be one.

        `task` is its key, or None if it has been deleted.
        """
        with self._changing:
            indexes = self._indexes(folder, task_id) if task is None else self._claim(folder, task_id, task)
            known = _arranged(index.directory for index in indexes)
            blobs = list(self._containers.below(OUTPUTS_CONTAINER, f"{folder}/{task_id}"))
        entries = [
            Entry(path=f"{task_id}/{path}", kind=entry.kind, mode=entry.mode, target=entry.target)
            for path, entry in known.items()
            if entry.kind is not Kind.FILE
        ]
        for blob in blobs:
            path = blob.name.removeprefix(f"{folder}/")
            indexed = known.get(path.partition("/")[2])
            entries.append(Entry(path=path, mode=indexed.mode if indexed else None, size=blob.size, blob=blob.name))
        return sorted(entries, key=lambda entry: entry.path)

    def directories(self, folder: str, task_id: str, task: int) -> list[Directory]:
        """What is stored of a task's directories, with each file's present name. Deleted files are left out."""
        with self._changing:
            return [self._located(folder, task_id, index) for index in self._claim(folder, task_id, task)]

    def receive(self, folder: str, task_id: str, sent: Delivery, check: Callable[[], object] = lambda: None) -> None:
        """The enclosed files go where an upload would have put them. `check` raises if the try has ended."""
        with self.writing_to(folder):
            if sent.enclosed:
                check()
                with self._inbox.folder() as aside:
                    uploads = f"{_home(folder, task_id, sent)}/{sent.number}"
                    drafts = {f"{uploads}/{path}": f"{aside}/{at}" for at, path in enumerate(sent.enclosed)}
                    write_synced(zip(drafts.values(), sent.enclosed.values(), strict=True))
                    self._containers.put_all(OUTPUTS_CONTAINER, drafts)
            if not sent.has_more:
                self.commit(folder, task_id, sent.directory, check)

    def store_first(
        self, stores: Sequence[Store], still_due: Callable[[Iterable[Store]], list[Store]] = list
    ) -> set[int]:
        """Returns the orders whose outputs are now safe. A task that has anything in storage already needs a commit."""
        with ExitStack() as writing:
            kept = set()
            for folder in {store.outputs_folder for store in stores}:
                with suppress(BatchError):
                    writing.enter_context(self.writing_to(folder))
                    kept.add(folder)
            return self._store_first([store for store in stores if store.outputs_folder in kept], still_due)

    def _store_first(self, stores: Sequence[Store], still_due: Callable[[Iterable[Store]], list[Store]]) -> set[int]:
        files, indexes = dict[str, bytes](), dict[str, Store]()
        for store in stores:
            with suppress(ValueError):
                laid_out, name = _laid_out(store), f"{store.outputs_folder}/{STORED}/{store.task_id}"
                if indexes.setdefault(name, store) is store:
                    files |= laid_out
        with self._inbox.folder() as aside:
            folders = _write_tree(aside, files)
            with self._changing:
                due = {store.order for store in still_due(indexes.values())}
                sources = {name: f"{aside}/{each.order}.index" for name, each in indexes.items() if each.order in due}
                fresh = [indexes[name] for name in self._containers.put_folders(OUTPUTS_CONTAINER, sources)]
                # The outputs may be only empty folders, which the index alone tells of.
                places = {
                    each.order: f"{each.outputs_folder}/{each.task_id}" for each in fresh if str(each.order) in folders
                }
                sources = {place: f"{aside}/{order}" for order, place in places.items()}
                placed = self._containers.put_folders(OUTPUTS_CONTAINER, sources)
        return {each.order for each in fresh if each.order not in places or places[each.order] in placed}

    def commit(self, folder: str, task_id: str, sent: Directory, check: Callable[[], object] = lambda: None) -> None:
        """Unless the directory is whole, the entries that it lacks stay as the last commit had them."""
        home = _home(folder, task_id, sent)
        entries = _as_uploaded(home, sent)
        is_moved = len(sent.ranks) == 1
        with self._changing:
            check()
            others, indexes = [], self._claim(folder, task_id, sent.task)
            if any(index.directory.number > sent.number for index in indexes):
                # It was on its way while the task went on elsewhere.
                return
            for index in indexes:
                is_replaced = (index.directory.generation, index.directory.rank) == (sent.generation, sent.rank)
                if index.is_moved and not (is_replaced and is_moved):
                    self._withdraw(folder, task_id, index.directory)
                if not is_replaced:
                    others.append(index.directory)
                elif not sent.is_whole:
                    entries = _merged(entries, index.directory.entries)
            directory = replace(sent, entries=tuple(entries), machine="")
            self._write(folder, task_id, _Index(directory, is_moved))
            self._keep_only(home, {entry.blob for entry in entries})
            place, outputs = f"{folder}/{task_id}", _arranged([directory, *others])
            if is_moved and self._is_all_new(place, f"{home}/{sent.number}", entries, outputs):
                self._containers.rename_folder(OUTPUTS_CONTAINER, f"{home}/{sent.number}", place)
            else:
                self._publish(place, outputs, move=is_moved)

    def remove(self, folder: str) -> None:
        """All that is stored of a job."""
        with self._writers_changed:
            self._removed.append(folder)
            self._writers_changed.wait_for(lambda: folder not in self._writers)
        self._containers.delete_folder(OUTPUTS_CONTAINER, folder)

    def _claim(self, folder: str, task_id: str, task: int) -> list[_Index]:
        """The task's own indexes, once those of an earlier task with its id are out of the way."""
        indexes = self._indexes(folder, task_id)
        # The outputs go first, so a crash in between leaves the indexes to say that there is more to do.
        for key, generation in sorted({(each.directory.task, each.directory.generation) for each in indexes}):
            if key < task:
                new_id, name = f"{task_id}.deleted-{key}", f"{key}.{generation}"
                self._containers.rename_folder(OUTPUTS_CONTAINER, f"{folder}/{task_id}", f"{folder}/{new_id}")
                old, new = (f"{folder}/{STORED}/{each}/{name}" for each in (task_id, new_id))
                self._containers.rename_folder(OUTPUTS_CONTAINER, old, new)
        return [index for index in indexes if index.directory.task == task]

    def _is_all_new(self, place: str, uploads: str, entries: Sequence[Entry], outputs: dict[str, Entry]) -> bool:
        """Whether the folder of uploads is just what the outputs are to be, and there are none yet."""
        wanted = {path: entry.blob for path, entry in outputs.items() if entry.kind is Kind.FILE}
        uploaded = {entry.path: f"{uploads}/{entry.path}" for entry in entries if entry.kind is Kind.FILE}
        return wanted == uploaded and not self._containers.path(OUTPUTS_CONTAINER, place).exists()

    def _publish(self, place: str, outputs: dict[str, Entry], *, move: bool) -> None:
        sources = {f"{place}/{path}": entry.blob for path, entry in outputs.items() if entry.kind is Kind.FILE}
        self._keep_only(place, set(sources))
        self._containers.rename_all(OUTPUTS_CONTAINER, sources, keep_sources=not move)

    def _withdraw(self, folder: str, task_id: str, directory: Directory) -> None:
        """Take moved files back before others take their names, as these may be their only copies."""
        sources = {
            entry.blob: f"{folder}/{task_id}/{entry.path}"
            for entry in directory.entries
            if entry.is_output and entry.blob and not self._exists(entry.blob)
        }
        self._containers.rename_all(OUTPUTS_CONTAINER, sources, keep_sources=True)
        self._write(folder, task_id, _Index(directory, is_moved=False))

    def _keep_only(self, place: str, names: set[str]) -> None:
        stale = [blob.name for blob in self._containers.below(OUTPUTS_CONTAINER, place) if blob.name not in names]
        self._containers.delete_all(OUTPUTS_CONTAINER, stale)

    def _located(self, folder: str, task_id: str, index: _Index) -> Directory:
        entries = []
        for entry in index.directory.entries:
            moved = f"{folder}/{task_id}/{entry.path}"
            if entry.kind is not Kind.FILE or self._exists(entry.blob):
                entries.append(entry)
            elif index.is_moved and entry.is_output and self._exists(moved):
                entries.append(replace(entry, blob=moved))
        return replace(index.directory, entries=tuple(entries))

    def _exists(self, name: str) -> bool:
        return self._containers.path(OUTPUTS_CONTAINER, name).is_file()

    def _indexes(self, folder: str, task_id: str) -> list[_Index]:
        indexes, top, children = (
            [],
            f"{folder}/{STORED}/{task_id}",
            partial(self._containers.children, OUTPUTS_CONTAINER),
        )
        names = (f"{top}/{home}/{name}" for home in children(top) for name in children(f"{top}/{home}"))
        for name in sorted(name for name in names if name.endswith(".json")):
            try:
                with self._containers.open(OUTPUTS_CONTAINER, name) as file:
                    index = msgspec.json.decode(file.read(), type=_Index)
            except (BatchError, msgspec.DecodeError):
                # Clients may change any file in storage. The outputs then count as plain files.
                continue
            # Its files are moved and linked with the server's rights, so it must name none of another job's.
            if all(entry.blob.startswith(f"{folder}/") for entry in index.directory.entries if entry.blob):
                indexes.append(index)
        return indexes

    def _write(self, folder: str, task_id: str, index: _Index) -> None:
        with closing(self._inbox.begin()) as draft:
            draft.write(msgspec.json.encode(index))
            self._containers.put(OUTPUTS_CONTAINER, f"{_home(folder, task_id, index.directory)}.json", draft)


def _home(folder: str, task_id: str, directory: Directory) -> str:
    return stored_folder(folder, task_id, directory.task, directory.generation, directory.rank)


def _as_uploaded(home: str, sent: Directory) -> list[Entry]:
    uploads = f"{home}/{sent.number}"
    return [replace(each, blob=f"{uploads}/{each.path}" if each.kind is Kind.FILE else "") for each in sent.entries]


def _laid_out(store: Store) -> dict[str, bytes]:
    """What a commit would leave, in the folders ORDER and ORDER.index. Raises ValueError for a name that it refuses."""
    sent = store.parcel.delivery
    assert sent is not None
    home = _home(store.outputs_folder, store.task_id, sent)
    for path in {*sent.enclosed, *(entry.path for entry in sent.entries)}:
        check_blob_name(f"{home}/{sent.number}/{path}")
    index = _Index(replace(sent.directory, entries=tuple(_as_uploaded(home, sent))), is_moved=True)
    name = home.removeprefix(f"{store.outputs_folder}/{STORED}/{store.task_id}/")
    files = {f"{store.order}/{path}": content for path, content in sent.enclosed.items()}
    return files | {f"{store.order}.index/{name}.json": msgspec.json.encode(index)}


def _write_tree(root: str, files: Mapping[str, bytes]) -> set[str]:
    """Returns the folders that it has made. All below the root is synced."""
    folders = {folder for path in files for folder in ancestors(path)}
    with needing_room():
        for folder in sorted(folders):
            os.mkdir(f"{root}/{folder}", 0o700)
        write_synced((f"{root}/{path}", content) for path, content in files.items())
        for folder in folders:
            sync_directory(f"{root}/{folder}")
    return folders


def _arranged(directories: Iterable[Directory]) -> dict[str, Entry]:
    last = latest(list(directories))
    number = max((each.number for each in last), default=0)
    obsolete = {version for each in last if each.number == number for version in each.obsolete}
    outputs = ((each.rank, entry) for each in last for entry in each.entries if entry.version not in obsolete)
    return {path: entry for path, (_, entry) in arrange(outputs).items()}


def _merged(newer: Iterable[Entry], older: Iterable[Entry]) -> list[Entry]:
    tree, merged = Tree(), dict[str, Entry]()
    for entry in (*newer, *older):
        if tree.claim(entry.path, entry.kind):
            merged.setdefault(entry.path, entry)
    return list(merged.values())
