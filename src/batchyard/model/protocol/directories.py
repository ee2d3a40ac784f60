"""What a task wrote in its private directories, as agents, the server and clients tell it to each other."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Annotated

import msgspec

from batchyard.model.protocol.messages import PrivateDirectory

# Below a job's folder of outputs. No task's id starts with a dot.
STORED = ".directories"

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


class Entry(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True, gc=False):
    path: str
    kind: Kind = Kind.FILE
    # The permission bits, if they are known.
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o777)] | None = None
    size: int = 0
    # A file with a target was a link to something that is no output, and has that one's contents.
    target: str = ""
    is_output: bool = False
    # It lay outside the working directory, as ../stdout.txt does.
    is_outside: bool = False
    # A stored file's name in the container of outputs.
    blob: str = ""


class Directory(msgspec.Struct, rename="camel", kw_only=True, frozen=True, gc=False):
    """One private directory, as it lies on a machine or was sent to storage."""

    generation: _Count
    rank: _Count
    # Of all the task's directories at that time.
    ranks: tuple[_Count, ...] = (0,)
    # The last try that ran in it.
    number: _Count = 0
    entries: tuple[Entry, ...] = ()
    # False if some files could not be stored.
    is_whole: bool = True
    # Empty if it is in storage.
    machine: str = ""


def task_route(private: PrivateDirectory) -> str:
    return f"/batchyard/v1/jobs/{private.job_id}/tasks/{private.task_id}"


def stored_folder(outputs_folder: str, task_id: str, generation: int, rank: int) -> str:
    """Each try that stores files has a folder below this one, so it replaces nothing until it is committed."""
    return f"{outputs_folder}/{STORED}/{task_id}/{generation}/{rank}"


def latest(directories: Sequence[Directory]) -> list[Directory]:
    """Those that the task had in the last try that any of them tells of."""
    if not directories:
        return []
    last = max(directories, key=lambda each: (each.generation, each.number))
    return [each for each in directories if each.generation == last.generation and each.rank in last.ranks]


def ancestors(path: str) -> Iterator[str]:
    """From the nearest up."""
    while path := path.rpartition("/")[0]:
        yield path


class Tree:
    """Paths that can all exist in one folder."""

    def __init__(self) -> None:
        self._is_folder: dict[str, bool] = {}

    def claim(self, path: str, kind: Kind) -> bool:
        """Add a path, unless something is in its way. Folders of one name are one folder."""
        is_folder = kind is Kind.FOLDER
        if path in self._is_folder:
            return is_folder and self._is_folder[path]
        above = list(ancestors(path))
        if not all(self._is_folder.get(each, True) for each in above):
            return False
        self._is_folder.update(dict.fromkeys(above, True))
        self._is_folder[path] = is_folder
        return True


def arrange(entries: Iterable[tuple[int, Entry]]) -> dict[str, tuple[int, Entry]]:
    """Merge the entries of several ranks into one folder. Where two clash, the later rank's goes in member-RANK/."""
    tree, arranged, displaced = Tree(), dict[str, tuple[int, Entry]](), []
    for rank, entry in sorted(entries, key=lambda pair: pair[0]):
        if tree.claim(entry.path, entry.kind):
            arranged.setdefault(entry.path, (rank, entry))
        else:
            displaced.append((rank, entry))
    for rank, entry in displaced:
        # A task may have used that name itself.
        folder = f"member-{rank}"
        while not tree.claim(f"{folder}/{entry.path}", entry.kind):
            folder += "_"
        arranged.setdefault(f"{folder}/{entry.path}", (rank, entry))
    return arranged
