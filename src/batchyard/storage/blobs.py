"""Users' containers and blobs, for the Blob API, `batchyard storage` and mounts. Batchyard's own are out of its reach.

A container exists while its folder does. Each has a lock, under which conditions are checked and names change. The
data is written, and unless it is small also synced, before the lock is taken.
"""

import copy
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import ADMIN
from batchyard.model.specs.files import check_container_name
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.times import Instant
from batchyard.storage.blocks import StagedBlocks
from batchyard.storage.contents import DETAILS, TREES, Contents, Version, key_of
from batchyard.storage.disk import Draft, Inbox, make_directories, needing_room, sync_directory
from batchyard.storage.folder_cache import FolderCache
from batchyard.storage.records import (
    Access,
    Blob,
    Block,
    BlockList,
    BlockSource,
    Condition,
    Container,
    Listing,
    Properties,
)
from batchyard.storage.tree import Tree, inherit

LONGEST_NAME = 1024
# As on Azure, counted from the last block that arrived for the blob.
ABANDONED_SECONDS = 7 * 24 * 60 * 60

_BLOCKS, _DESCRIPTION = "blocks", "container.json"
_LOCKS = 64
# Such a blob is synced under the lock, together with its properties.
_SMALL_BYTES = 256 * 1024
_NO_PROPERTIES = Properties()
_NO_METADATA: Mapping[str, str] = MappingProxyType({})


def is_own(container: str) -> bool:
    return container.lower() == OUTPUTS_CONTAINER


def check_address(container: str, name: str | None = None) -> str:
    """Returns the name of the container's folder."""
    try:
        check_container_name(container)
    except ValueError as fault:
        raise BatchError("InvalidUri", f"{shorten(container)!r}: {fault}.") from None
    if is_own(container):
        raise BatchError("Forbidden", f"The container {OUTPUTS_CONTAINER} is Batchyard's own.")
    if name is not None and (not 0 < len(name) <= LONGEST_NAME or "\0" in name or _is_not_unicode(name)):
        problem = f"a blob's name is 1 to {LONGEST_NAME} characters of UTF-8, without a NUL"
        raise BatchError("InvalidUri", f"{shorten(name)!r}: {problem}.")
    return container.lower()


class _Clock:
    """It never gives the same time twice."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = 0

    def now(self) -> Instant:
        with self._lock:
            self._last = max(time.time_ns() // 100, self._last + 1)
            return self._last


class Blobs:
    def __init__(self, directory: Path, inbox: Inbox) -> None:
        self._trees = directory / TREES
        self._details = directory / DETAILS
        self._trash = directory / "deleted"
        # A mark for each name that has been mounted. It outlasts the container, as the nodes' links do.
        self._mounted = directory / "mounted"
        self._inbox = inbox
        self._cache = FolderCache()
        self._locks = [threading.RLock() for _ in range(_LOCKS)]
        self._contents: dict[str, Contents] = {}
        self._owners: dict[str, int] = {}
        self._clock = _Clock()
        self._access: Access | None = None

    def limited_to(self, access: Access) -> "Blobs":
        """The same containers, as one user sees them.

        The owner is checked under each operation's lock, as a name can go to another user during a long upload.
        """
        limited = copy.copy(self)
        limited._access = access
        return limited

    def containers(self) -> list[Container]:
        found = []
        for path in sorted(self._trees.glob("*")):
            with suppress(BatchError):
                found.append(self.container(path.name))
        return found

    def container(self, container: str) -> Container:
        with self._using(container) as contents:
            return self._description(contents.tree.root.name)

    def create_container(self, container: str, metadata: Mapping[str, str] = _NO_METADATA) -> Container:
        folder = check_address(container)
        with self._lock(folder), needing_room():
            if (self._trees / folder).is_dir():
                # Programs take the conflict to mean that the container is theirs to use.
                self._check_owner(folder)
            if os.path.lexists(self._trees / folder):
                raise BatchError("ContainerAlreadyExists", f"The name is {container!r}.")
            # A deletion may have been cut short.
            self._discard(self._details / folder)
            self._contents.pop(folder, None)
            self._owners.pop(folder, None)
            # Made early, so that a container can be deleted from a full disk.
            make_directories(self._trash)
            described = self._describe(folder, metadata, self._access.owner if self._access else ADMIN)
            make_directories(self._trees / folder)
            return described

    def ensure_container(self, container: str) -> None:
        with suppress(BatchError), self._using(container):
            return
        try:
            self.create_container(container)
        except BatchError as error:
            if error.code != "ContainerAlreadyExists":
                raise

    def set_container_metadata(self, container: str, metadata: Mapping[str, str]) -> Container:
        with self._using(container) as contents:
            folder = contents.tree.root.name
            return self._describe(folder, metadata, self._description(folder).owner)

    def delete_container(self, container: str, *, recursive: bool = True) -> None:
        with self._using(container) as contents:
            if not (recursive or contents.is_empty()):
                raise BatchError("DirectoryNotEmpty", f"The container is {container!r}.")
            folder = contents.tree.root.name
            discarded = [self._discard(parent / folder) for parent in (self._trees, self._details)]
            del self._contents[folder]
            self._owners.pop(folder, None)
        _erase(*discarded)

    def mount(self, container: str) -> Path:
        """The container's folder, which is made if need be. From now on tasks may change what is in it."""
        self.ensure_container(container)
        with self._using(container) as contents:
            if not contents.tree.is_mounted:
                self._inbox.store(self._mounted / contents.tree.root.name, b"")
                contents.tree.is_mounted = True
            return contents.tree.root

    def get(self, container: str, name: str) -> Blob:
        with self._using(container, name) as contents:
            return _existing(contents, name, None).as_blob(name)

    def open(self, container: str, name: str) -> tuple[Blob, BinaryIO]:
        with self._using(container, name) as contents:
            if not (opened := contents.open(name)):
                raise _no_blob(name)
            return opened.version.as_blob(name), opened.file

    def page(
        self, container: str, prefix: str = "", delimiter: str = "", start: str = "", limit: int = 5000
    ) -> Listing:
        with self._using(container) as contents:
            return contents.page(prefix, delimiter, start, limit)

    def put(
        self,
        container: str,
        name: str,
        draft: Draft,
        properties: Properties = _NO_PROPERTIES,
        check: Condition | None = None,
    ) -> Blob:
        self._seal(container, name, draft)
        with self._using(container, name) as contents:
            return _put(contents, name, draft, properties, (), check)

    def copy(
        self, container: str, name: str, source: BinaryIO, properties: Properties, check: Condition | None = None
    ) -> Blob:
        """A hard link would not do, as a task may change either file in place."""
        with closing(self._inbox.begin()) as draft:
            draft.append(source, 0, os.fstat(source.fileno()).st_size)
            return self.put(container, name, draft, properties, check)

    def update(
        self, container: str, name: str, change: Callable[[Properties], Properties], check: Condition | None = None
    ) -> Blob:
        with self._using(container, name) as contents:
            old = _existing(contents, name, check)
            new = replace(old, modified=self._clock.now(), properties=change(old.properties))
            contents.describe(name, new)
            return new.as_blob(name)

    def delete(self, container: str, name: str, check: Condition | None = None) -> None:
        with self._using(container, name) as contents:
            _existing(contents, name, check)
            contents.remove(name)
            discarded = self._discard(self._staged(container, name).folder)
        _erase(discarded)

    def put_block(self, container: str, name: str, block_id: str, draft: Draft) -> None:
        self._seal(container, name, draft)
        draft.sync()
        with self._using(container, name) as contents:
            self._staged(container, name).add(block_id, draft, contents.find(name))

    def block_list(self, container: str, name: str) -> BlockList:
        with self._using(container, name) as contents:
            version = contents.find(name)
            staged = self._staged(container, name).listed(version)
        if version:
            return BlockList(version.as_blob(name), version.block_list(), staged)
        if not staged:
            raise _no_blob(name)
        return BlockList(None, [], staged)

    def commit_blocks(
        self,
        container: str,
        name: str,
        wanted: Sequence[tuple[BlockSource, str]],
        properties: Properties = _NO_PROPERTIES,
        check: Condition | None = None,
    ) -> Blob:
        """The blocks are joined without the lock, and again if another commit has changed what their ids mean."""
        while True:
            with ExitStack() as held:
                with self._using(container, name) as contents:
                    if before := contents.open(name):
                        held.enter_context(before.file)
                    version = before.version if before else None
                    _check(name, version, check)
                staged, draft = self._staged(container, name), held.enter_context(closing(self._inbox.begin()))
                try:
                    blocks = staged.assemble(draft, wanted, before)
                except BatchError:
                    with self._using(container, name) as contents:
                        if _is_same(contents.find(name), version):
                            raise
                    continue
                self._seal(container, name, draft)
                with self._using(container, name) as contents:
                    if all(staged.took(block.id) for block in blocks) or _is_same(contents.find(name), version):
                        blob = _put(contents, name, draft, properties, blocks, check)
                        staged.remove_taken()
                        return blob

    def sweep(self, now: float) -> None:
        """Removes abandoned blocks, the properties of files that tasks have deleted, and what a crash has left."""
        for details in self._details.glob("*"):
            with self._lock(details.name):
                if not os.path.lexists(self._trees / details.name):
                    self._discard(details)
            with suppress(BatchError):
                self._sweep_container(details, now)
        _erase(*self._trash.glob("*"))

    def _sweep_container(self, details: Path, now: float) -> None:
        for staged in details.glob(f"{_BLOCKS}/*"):
            with self._using(details.name), suppress(FileNotFoundError):
                if now - staged.stat().st_mtime > ABANDONED_SECONDS:
                    self._discard(staged)
        with self._using(details.name) as contents:
            keys = contents.record_keys() if contents.tree.is_mounted else []
        for key in keys:
            with self._using(details.name) as contents:
                contents.forget_if_gone(key)

    @contextmanager
    def _using(self, container: str, name: str | None = None) -> Iterator[Contents]:
        folder = check_address(container, name)
        with self._lock(folder), needing_room():
            if not (self._trees / folder).is_dir():
                raise BatchError("ContainerNotFound", f"The name is {container!r}.")
            self._check_owner(folder)
            if folder not in self._contents:
                tree = Tree(self._trees / folder, self._cache, is_mounted=(self._mounted / folder).exists())
                self._contents[folder] = Contents(tree, self._details / folder, self._inbox)
            try:
                yield self._contents[folder]
            except PermissionError:
                reason = f"The server's user has no permission for {shorten(name or container)!r}."
                raise BatchError("FileAccessDenied", reason) from None

    def _lock(self, folder: str) -> AbstractContextManager[bool]:
        return self._locks[hash(folder) % _LOCKS]

    def _seal(self, container: str, name: str, draft: Draft) -> None:
        """Its time tells it from every other version. The kernel's own is too coarse for that."""
        with self._using(container, name) as contents:
            inherit(draft.descriptor, contents.tree.root.stat(), 0o666)
        now = self._clock.now() * 100
        os.utime(draft.descriptor, ns=(now, now))
        if os.fstat(draft.descriptor).st_size > _SMALL_BYTES:
            draft.sync()

    def _check_owner(self, folder: str) -> None:
        if self._access is not None:
            if folder not in self._owners:
                self._owners[folder] = self._description(folder).owner
            self._access.require(self._owners[folder], f"The container {folder}")

    def _description(self, folder: str) -> Container:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((self._details / folder / _DESCRIPTION).read_bytes(), type=Container)
        # An earlier release made it.
        return _container(folder, (self._trees / folder).stat().st_mtime_ns // 100, {}, ADMIN)

    def _describe(self, folder: str, metadata: Mapping[str, str], owner: int) -> Container:
        described = _container(folder, self._clock.now(), metadata, owner)
        self._inbox.store(self._details / folder / _DESCRIPTION, msgspec.json.encode(described))
        return described

    def _staged(self, container: str, name: str) -> StagedBlocks:
        return StagedBlocks(self._details / container.lower() / _BLOCKS / key_of(name))

    def _discard(self, path: Path) -> Path | None:
        """Takes it away in one step. Returns what is left to erase."""
        if not os.path.lexists(path):
            return None
        make_directories(self._trash)
        discarded = path.rename(self._trash / os.urandom(8).hex())
        sync_directory(path.parent)
        return discarded


def _put(
    contents: Contents,
    name: str,
    draft: Draft,
    properties: Properties,
    blocks: Sequence[Block],
    check: Condition | None,
) -> Blob:
    if check:
        _check(name, contents.find(name), check)
    return contents.put(name, draft, properties, blocks).as_blob(name)


def _existing(contents: Contents, name: str, check: Condition | None) -> Version:
    if not (version := contents.find(name)):
        raise _no_blob(name)
    _check(name, version, check)
    return version


def _check(name: str, version: Version | None, check: Condition | None) -> None:
    if check:
        check(version.as_blob(name) if version else None)


def _is_same(one: Version | None, other: Version | None) -> bool:
    return (one and one.mtime_ns) == (other and other.mtime_ns)


def _no_blob(name: str) -> BatchError:
    return BatchError("BlobNotFound", f"The name is {shorten(name)!r}.")


def _container(name: str, modified: Instant, metadata: Mapping[str, str], owner: int) -> Container:
    return Container(name=name, modified=modified, etag=f'"0x{modified:X}"', metadata=dict(metadata), owner=owner)


def _is_not_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() != name


def _erase(*folders: Path | None) -> None:
    """What resists is tried again at the next sweep."""
    for folder in filter(None, folders):
        with suppress(OSError, RecursionError):
            if folder.is_symlink():
                folder.unlink()
                continue
            # Tasks leave read-only folders.
            for _, _, _, descriptor in os.fwalk(folder):
                with suppress(PermissionError):
                    os.fchmod(descriptor, 0o700)
            shutil.rmtree(folder, ignore_errors=True)
