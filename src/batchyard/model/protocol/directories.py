"""What a task wrote in its private directories, as agents, the server and clients tell it to each other."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

if TYPE_CHECKING:
    from batchyard.model.protocol.messages import PrivateDirectory

# Below a job's folder of outputs. No task's id starts with a dot.
STORED = ".directories"
SAVED = ".saved"
# A file up to this size travels inside a list of files, as a request of its own would cost more than its bytes.
LARGEST_ENCLOSED = 64 * 1024
# As JSON. It lists about a million files.
LARGEST_DELIVERY = 256 * 1024 * 1024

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
    # In nanoseconds, if it is known.
    modified: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    # Names one writing of the path. Copies have the version of their original.
    version: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,64}\Z")] = ""
    # For a copy, the rank of the directory in which it was written.
    origin: _Count | None = None
    # Its path and target are percent-encoded, as JSON cannot carry names that are not UTF-8.
    is_escaped: bool = False

    def escaped(self) -> "Entry":
        try:
            (self.path + self.target).encode()
        except UnicodeEncodeError:
            path, target = (quote(each, errors="surrogateescape") for each in (self.path, self.target))
            return replace(self, path=path, target=target, is_escaped=True)
        return self

    def unescaped(self) -> "Entry":
        if not self.is_escaped:
            return self
        path, target = (unquote(each, errors="surrogateescape") for each in (self.path, self.target))
        return replace(self, path=path, target=target, is_escaped=False)


class Directory(msgspec.Struct, rename="camel", kw_only=True, frozen=True, gc=False):
    """One private directory, as it lies on a machine or was sent to storage."""

    # The task's key, as its id may be given to another.
    task: int = 0
    generation: _Count
    rank: _Count
    # Of all the task's directories at that time.
    ranks: tuple[_Count, ...] = (0,)
    # The last try that ran in it.
    number: _Count = 0
    entries: tuple[Entry, ...] = ()
    # Versions that the last try found here, and replaced or removed. Their copies elsewhere no longer count.
    obsolete: tuple[str, ...] = ()
    # Versions that are not among the entries but still count, so an earlier try's list may supply them.
    elsewhere: tuple[str, ...] = ()
    # Whether this lists all that the task wrote there, rather than its outputs.
    is_saved: bool = False
    # False if some files could not be stored.
    is_whole: bool = True
    # Empty if it is in storage.
    machine: str = ""


class Delivery(Directory, rename="camel", kw_only=True, frozen=True, gc=False):
    """What an agent sends to commit a directory."""

    # By path, the contents of the small outputs. The others have been uploaded one by one.
    enclosed: dict[str, bytes] = {}
    # If so, it only brings files for a later one, and commits nothing.
    has_more: bool = False

    @property
    def directory(self) -> Directory:
        return Directory(**{name: getattr(self, name) for name in Directory.__struct_fields__})


def task_route(private: "PrivateDirectory") -> str:
    return f"/batchyard/v1/jobs/{private.job_id}/tasks/{private.task_id}"


def stored_folder(outputs_folder: str, task_id: str, task: int, generation: int, rank: int) -> str:
    """Each try that stores files has a folder below this one, so it replaces nothing until it is committed."""
    return f"{outputs_folder}/{STORED}/{task_id}/{task}.{generation}/{rank}"


def saved_files(outputs_folder: str, task: int) -> str:
    """The files of a task's saved directories lie in this folder, each named by its version."""
    return f"{outputs_folder}/{SAVED}/{task}/files"


def latest(directories: Sequence[Directory]) -> list[Directory]:
    """Those that the task had in the last try that any of them tells of."""
    if not directories:
        return []
    last = max(directories, key=lambda each: (each.generation, each.number))
    return [each for each in directories if each.generation == last.generation and each.rank in last.ranks]


def surviving(directories: Sequence[Directory]) -> list[tuple[Directory, Entry]]:
    """What a task has after the last try that any of these tells of, each entry with the directory that lists it."""
    number = max((each.number for each in directories), default=0)
    saved = {each.rank for each in directories if each.number == number and each.is_saved}
    newest = [each for each in directories if each.number == number and (each.is_saved or each.rank not in saved)]
    obsolete = {version for each in newest for version in each.obsolete}
    elsewhere = {version for each in newest for version in each.elsewhere}
    entries = [(each, entry) for each in newest for entry in each.entries]
    for each in (each for each in directories if each.number < number):
        entries += ((each, entry) for entry in each.entries if entry.version in elsewhere)
    return [(each, entry) for each, entry in entries if entry.version not in obsolete and not entry.is_outside]


def origin_of(rank: int, entry: Entry) -> int:
    return rank if entry.origin is None else entry.origin


def compose(entries: Iterable[tuple[int, Entry]], rank: int) -> list[Entry]:
    """One directory for the next try. Of several entries for a path it gets its own, or else the lowest rank's."""

    def precedence(pair: tuple[int, Entry]) -> tuple[bool, bool, int]:
        return origin_of(*pair) != rank, pair[0] != rank, pair[0]

    tree, chosen = Tree(), dict[str, Entry]()
    for holder, entry in sorted(entries, key=precedence):
        if tree.claim(entry.path, entry.kind):
            chosen.setdefault(entry.path, replace(entry, origin=origin_of(holder, entry)))
    return list(chosen.values())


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
