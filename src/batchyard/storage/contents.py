"""The blobs of one container. The tree is the truth, and what a tree cannot say lies beside it, out of tasks' reach.

    containers/CONTAINER/NAME             a blob
    details/CONTAINER/aside/KEY           a blob whose name the tree cannot hold; KEY is a hash of the name
    details/CONTAINER/properties/KEY      a blob's name and properties

Properties belong to the file with a certain size and time. They are written first, together with those of the file
that is being replaced. So the one rename of the file changes both, and a file that a task has changed has none.
"""

import hashlib
import heapq
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from batchyard.model.times import Instant
from batchyard.storage.disk import Draft, Inbox, make_directories, meanwhile, sync_directory
from batchyard.storage.records import Blob, Block, Listing, Properties
from batchyard.storage.tree import Cursor, Tree, fits, open_plain, plain_status

TREES, DETAILS, ASIDE, PROPERTIES = "containers", "details", "aside", "properties"

# A task can give a file any time, but a date has four digits.
_LATEST = 253_402_300_799 * 10_000_000
_NO_BLOCKS = msgspec.Raw(b"[]")
_LAST_CHARACTER = chr(0x10FFFF)


class Version(msgspec.Struct, frozen=True, kw_only=True):
    size: int
    mtime_ns: int
    # When its properties last changed, if that was after the file was written.
    modified: Instant | None = None
    properties: Properties = Properties()
    # There may be 50,000, which few readers need.
    blocks: msgspec.Raw = _NO_BLOCKS

    def block_list(self) -> list[Block]:
        return msgspec.json.decode(self.blocks, type=list[Block])

    def as_blob(self, name: str) -> Blob:
        created = min(max(self.mtime_ns // 100, 0), _LATEST)
        modified = self.modified or created
        etag = f'"0x{modified:X}{self.size:X}"'
        return Blob(
            name=name, size=self.size, created=created, modified=modified, etag=etag, properties=self.properties
        )


class _Record(msgspec.Struct, frozen=True):
    name: str
    versions: list[Version]


class Opened(NamedTuple):
    version: Version
    file: BinaryIO


_RECORD = msgspec.json.Decoder(_Record)


def key_of(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()


class Contents:
    """Only one method runs at a time."""

    def __init__(self, tree: Tree, details: Path, inbox: Inbox) -> None:
        self.tree = tree
        self._aside = details / ASIDE
        self._records = details / PROPERTIES
        self._inbox = inbox

    def find(self, name: str) -> Version | None:
        status = self._in_tree(name) or plain_status(self._aside / key_of(name))
        return self._version(name, status) if status else None

    def open(self, name: str) -> Opened | None:
        file = (self.tree.open(name) if fits(name) else None) or open_plain(self._aside / key_of(name))
        return Opened(self._version(name, os.fstat(file.fileno())), file) if file else None

    def put(self, name: str, draft: Draft, properties: Properties, blocks: Sequence[Block]) -> Version:
        """The draft has a time of its own."""
        status, encoded = os.fstat(draft.descriptor), msgspec.Raw(msgspec.json.encode(blocks))
        new = Version(size=status.st_size, mtime_ns=status.st_mtime_ns, properties=properties, blocks=encoded)
        is_plain = properties == Properties() and not blocks
        if is_plain:
            draft.sync()
        else:
            with meanwhile(draft.sync):
                self._record(name, new, self.find(name))
        # In a mount, the marker of a folder must not look like a file.
        is_marker = new.size == 0 and properties.marks_folder
        if fits(name) and not is_marker and self._move_into_tree(name, draft):
            self._remove_aside(name)
            if is_plain:
                self._forget(name)
            return new
        if is_plain:
            self._record(name, new, self.find(name))
        draft.move_to(self._aside / key_of(name))
        self._note_aside(name, is_present=True)
        if self._in_tree(name):
            self.tree.remove(name)
        return new

    def describe(self, name: str, version: Version) -> None:
        self._record(name, version, None)

    def remove(self, name: str) -> None:
        # A file in the tree hides one that is aside, which must not outlast it.
        self._remove_aside(name)
        if self._in_tree(name):
            self.tree.remove(name)
        self._forget(name)

    def page(self, prefix: str, delimiter: str, start: str, limit: int) -> Listing:
        cursor, entries = Cursor(prefix, max(prefix, start)), list[Blob | str]()
        with closing(self.tree.walk(cursor)) as in_tree:
            for name, status in heapq.merge(in_tree, self._walk_aside(cursor), key=lambda each: each[0]):
                if name < cursor.start:
                    continue
                if len(entries) == limit:
                    return Listing(entries, name)
                if not delimiter or (end := name.find(delimiter, len(prefix))) < 0:
                    entries.append(self._version(name, status).as_blob(name))
                    cursor.start = f"{name}\0"
                    continue
                entries.append(shared := name[: end + len(delimiter)])
                if not (stem := shared.rstrip(_LAST_CHARACTER)):
                    break
                cursor.start = stem[:-1] + chr(ord(stem[-1]) + 1)
        return Listing(entries, None)

    def is_empty(self) -> bool:
        return not _children(self._aside) and self.tree.is_hollow()

    def record_keys(self) -> list[str]:
        return _children(self._records)

    def forget_if_gone(self, key: str) -> None:
        """A task that deletes a file leaves its properties behind."""
        if (record := self._read(key)) and not self.find(record.name):
            self._forget(record.name)

    def _move_into_tree(self, name: str, draft: Draft) -> bool:
        """A file makes way for a folder, so that a mount lacks one blob and not all that are below it."""
        if (above := self.tree.file_above(name)) and (version := self.find(above)):
            self._record(above, version, None)
            make_directories(self._aside)
            self.tree.move_out(above, self._aside / key_of(above))
            self._note_aside(above, is_present=True)
            sync_directory(self._aside)
        return self.tree.move_in(draft.path, name)

    def _in_tree(self, name: str) -> os.stat_result | None:
        return self.tree.status(name) if fits(name) else None

    def _version(self, name: str, status: os.stat_result) -> Version:
        record = self._read(key_of(name))
        for version in record.versions if record else ():
            if (version.size, version.mtime_ns) == (status.st_size, status.st_mtime_ns):
                return version
        return Version(size=status.st_size, mtime_ns=status.st_mtime_ns)

    def _read(self, key: str) -> _Record | None:
        try:
            with open(f"{self._records}/{key}", "rb", buffering=0) as file:
                return _RECORD.decode(file.read())
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _record(self, name: str, new: Version, old: Version | None) -> None:
        """A first record is written in place, which saves a sync. If a crash tears it, it described no file yet."""
        path, record = self._records / key_of(name), msgspec.json.encode(_Record(name, [new, old] if old else [new]))
        if path.exists():
            self._inbox.store(path, record)
            return
        make_directories(self._records)
        with open(path, "xb") as file:
            file.write(record)
            file.flush()
            with meanwhile(lambda: sync_directory(self._records)):
                os.fsync(file.fileno())

    def _forget(self, name: str) -> None:
        (self._records / key_of(name)).unlink(missing_ok=True)

    @cached_property
    def _names_aside(self) -> list[str]:
        return sorted(record.name for key in _children(self._aside) if (record := self._read(key)))

    def _note_aside(self, name: str, *, is_present: bool) -> None:
        names = self._names_aside
        place = bisect_left(names, name)
        names[place : place + (names[place : place + 1] == [name])] = [name] if is_present else []

    def _remove_aside(self, name: str) -> None:
        with suppress(FileNotFoundError):
            (self._aside / key_of(name)).unlink()
            self._note_aside(name, is_present=False)
            sync_directory(self._aside)

    def _walk_aside(self, cursor: Cursor) -> Iterator[tuple[str, os.stat_result]]:
        names, place = self._names_aside, 0
        while (place := bisect_left(names, cursor.start, place)) < len(names):
            name, place = names[place], place + 1
            if not name.startswith(cursor.prefix):
                return
            if status := plain_status(self._aside / key_of(name)):
                yield name, status


def _children(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
