"""Copies of whole private directories, by which a task follows from one machine to another.

    FOLDER/.saved/TASK_KEY/files/VERSION          a file, stored once however many directories and tries have it
    FOLDER/.saved/TASK_KEY/GENERATION.RANK.json   a directory's entries
    FOLDER/.saved/TASK_KEY/GENERATION.RANK.TRY.replaced   earlier entries, whose files a later try may be restoring

An agent uploads the files that are missing and then commits the entries, so a copy is whole or absent.
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import closing

import msgspec
from msgspec.structs import replace

from batchyard.model.errors import BatchError, shorten
from batchyard.model.protocol.directories import SAVED, Directory, Kind, saved_files
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.storage.containers import BlobStore
from batchyard.storage.disk import Inbox

_REPLACED = "replaced"


class SavedDirectories:
    def __init__(self, containers: BlobStore, inbox: Inbox) -> None:
        self._containers = containers
        self._inbox = inbox
        self._changing = threading.Lock()

    def directories(self, folder: str, task: int) -> list[Directory]:
        """Files that a client has deleted are left out."""
        with self._changing:
            found, present = self._read(folder, task), self._present(folder, task)
        return [
            replace(each, entries=tuple(entry for entry in each.entries if not entry.blob or entry.version in present))
            for each in found
        ]

    def commit(self, folder: str, sent: Directory, outputs: Iterable[Directory], *, is_late: bool) -> None:
        """A file that is among the task's stored outputs need not have been uploaded.

        A copy is late if the task has gone on without it, from the one that it replaces. That one's files then stay.
        """
        files = saved_files(folder, sent.task)
        entries = [
            replace(each, blob=f"{files}/{each.version}" if each.kind is Kind.FILE else "") for each in sent.entries
        ]
        with self._changing:
            before = self._read(folder, sent.task)
            replaced = [each for each in before if _name(folder, each) == _name(folder, sent)]
            if any(each.number > sent.number for each in replaced):
                return
            others = [each for each in before if each not in replaced]
            lacking = _versions([sent]) - self._present(folder, sent.task)
            sources = {
                f"{files}/{entry.version}": entry.blob
                for each in outputs
                for entry in each.entries
                if entry.version in lacking
            }
            self._containers.rename_all(OUTPUTS_CONTAINER, sources, keep_sources=True)
            # Another directory of the gang may just have dropped a file that this one has an outdated copy of.
            lacking -= self._present(folder, sent.task).union(*(each.obsolete for each in others))
            if absent := next((each for each in entries if each.version in lacking), None):
                raise BatchError("BlobNotFound", f"The file {shorten(absent.path)!r} has not been uploaded.")
            for each in replaced if is_late else ():
                self._write(_replaced_name(folder, each), each)
            self._write(_name(folder, sent), replace(sent, entries=tuple(entries), machine=""))
            self._free(files, replaced, [sent, *others, *self._read(folder, sent.task, _REPLACED)])

    def discard(self, folder: str, task: int, generation: int) -> None:
        """The directories below a generation."""
        with self._changing:
            before = [*self._read(folder, task), *self._read(folder, task, _REPLACED)]
            due = [each for each in before if each.generation < generation]
            self._free(saved_files(folder, task), due, [each for each in before if each.generation >= generation])
            names = {name(folder, each) for each in due for name in (_name, _replaced_name)}
            self._containers.delete_all(OUTPUTS_CONTAINER, sorted(names))

    def _write(self, name: str, directory: Directory) -> None:
        with closing(self._inbox.begin()) as draft:
            draft.write(msgspec.json.encode(directory))
            self._containers.put(OUTPUTS_CONTAINER, name, draft)

    def _free(self, files: str, dropped: Sequence[Directory], kept: Sequence[Directory]) -> None:
        """A file that no directory has listed yet may belong to an upload that is under way, and stays."""
        versions = _versions(dropped) - _versions(kept)
        self._containers.delete_all(OUTPUTS_CONTAINER, [f"{files}/{version}" for version in versions])

    def _present(self, folder: str, task: int) -> set[str]:
        return set(self._containers.children(OUTPUTS_CONTAINER, saved_files(folder, task)))

    def _read(self, folder: str, task: int, suffix: str = "json") -> list[Directory]:
        directories = []
        for path in sorted(self._containers.path(OUTPUTS_CONTAINER, f"{folder}/{SAVED}/{task}").glob(f"*.{suffix}")):
            try:
                directories.append(msgspec.json.decode(path.read_bytes(), type=Directory))
            except (FileNotFoundError, IsADirectoryError, msgspec.DecodeError):
                # Clients may change any file in storage.
                continue
        return directories


def _name(folder: str, directory: Directory) -> str:
    return f"{folder}/{SAVED}/{directory.task}/{directory.generation}.{directory.rank}.json"


def _replaced_name(folder: str, directory: Directory) -> str:
    return f"{folder}/{SAVED}/{directory.task}/{directory.generation}.{directory.rank}.{directory.number}.{_REPLACED}"


def _versions(directories: Iterable[Directory]) -> set[str]:
    return {entry.version for each in directories for entry in each.entries if entry.kind is Kind.FILE}
