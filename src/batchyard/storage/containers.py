"""The container that Batchyard keeps for itself: a directory tree, which exists for as long as it holds a file.

No task writes there but through the server, so it needs none of the care that users' containers get in blobs.py.
"""

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from batchyard.model.blobs import check_blob_name
from batchyard.model.errors import BatchError, shorten
from batchyard.model.specs.files import check_container_name
from batchyard.model.times import Instant
from batchyard.storage.disk import Draft, make_directories, needing_room, sync_directory

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


@dataclass(frozen=True)
class StoredFile:
    name: str
    size: int
    modified: Instant


class BlobStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Keeps a deletion from removing the empty folder into which a file is about to move.
        self._changing = threading.Lock()

    def path(self, container: str, name: str | None = None) -> Path:
        return Path(self._place(container, name))

    def _place(self, container: str, name: str | None = None) -> str:
        """To make a Path takes longer than most system calls do."""
        try:
            folder = f"{self._root}/{check_container_name(container).lower()}"
            return folder if name is None else f"{folder}/{check_blob_name(name)}"
        except ValueError as fault:
            address = shorten(container if name is None else f"{container}/{name}")
            raise BatchError("InvalidUri", f"{address!r}: {fault}.") from None

    def put(self, container: str, name: str, draft: Draft) -> None:
        target = self.path(container, name)
        draft.sync()
        with self._changing:
            try:
                _remove_if_hollow(target)
                draft.move_to(target)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                raise BatchError("BlobNameConflict", f"The name is {shorten(name)!r}.") from None
            finally:
                self._prune(target.parent)

    def put_all(self, container: str, files: Mapping[str, str]) -> None:
        """Give each name the synced file at that path. Each folder is synced once."""
        targets = {name: self._place(container, name) for name in files}
        folders: set[str] = set()
        with self._changing, needing_room():
            try:
                for name, target in targets.items():
                    if (folder := os.path.dirname(target)) not in folders:
                        folders.add(folder)
                        make_directories(Path(folder))
                    try:
                        os.replace(files[name], target)
                    except IsADirectoryError:
                        _remove_if_hollow(Path(target))
                        os.replace(files[name], target)
                for folder in folders:
                    sync_directory(folder)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                raise BatchError("BlobNameConflict", f"The name is {shorten(name)!r}.") from None
            finally:
                for folder in folders:
                    self._prune(Path(folder))

    def put_folders(self, container: str, folders: Mapping[str, str]) -> set[str]:
        """Give each name the synced folder at that path, unless the name is taken. Returns the names that were free."""
        placed, parents = set(), set[str]()
        with self._changing, needing_room():
            for name, source in folders.items():
                target = self._place(container, name)
                if (parent := os.path.dirname(target)) not in parents:
                    parents.add(parent)
                    make_directories(Path(parent))
                try:
                    os.rename(source, target)
                except OSError as error:
                    if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                        raise
                else:
                    placed.add(name)
            for parent in parents:
                sync_directory(parent)
        return placed

    def open(self, container: str, name: str) -> BinaryIO:
        try:
            return open(self._place(container, name), "rb", buffering=0)
        except _ABSENT:
            raise self._not_found(container, name) from None

    def delete(self, container: str, name: str) -> None:
        target = self.path(container, name)
        with self._changing:
            try:
                target.unlink()
            except _ABSENT:
                raise self._not_found(container, name) from None
            sync_directory(target.parent)
            self._prune(target.parent)

    def delete_all(self, container: str, names: Iterable[str]) -> None:
        """Those that do not exist are passed over."""
        folders = set()
        for name in names:
            target = self.path(container, name)
            with suppress(*_ABSENT):
                target.unlink()
            folders.add(target.parent)
        self._settle(folders)

    def delete_folder(self, container: str, folder: str) -> None:
        """It need not exist."""
        target = self.path(container, folder)
        while target.is_dir():
            # Another deletion may be at work in it.
            with suppress(FileNotFoundError):
                shutil.rmtree(target)
        self._settle([target.parent])

    def rename_folder(self, container: str, folder: str, new_name: str) -> None:
        """It need not exist."""
        source, target = self.path(container, folder), self.path(container, new_name)
        with self._changing, needing_room():
            if not source.is_dir():
                return
            make_directories(target.parent)
            source.rename(target)
        self._settle([target.parent, source.parent])

    def rename_all(self, container: str, sources: Mapping[str, str], *, keep_sources: bool = False) -> None:
        """Give each name the file that `sources` has for it, if that exists."""
        filled, emptied = set(), set()
        for name, source_name in sources.items():
            source, target = self.path(container, source_name), self.path(container, name)
            if not source.is_file():
                continue
            with needing_room():
                if keep_sources:
                    source = _duplicate(source)
                with self._changing:
                    _remove_if_hollow(target)
                    make_directories(target.parent)
                    source.replace(target)
                # Renaming one link of a file onto another leaves both.
                source.unlink(missing_ok=True)
            filled.add(target.parent)
            emptied.add(source.parent)
        for folder in filled:
            sync_directory(folder)
        with self._changing:
            for folder in emptied:
                self._prune(folder)

    def children(self, container: str, folder: str) -> list[str]:
        try:
            return os.listdir(self._place(container, folder))
        except _ABSENT:
            return []

    def below(self, container: str, folder: str) -> Iterator[StoredFile]:
        """Every file in a folder, which need not exist."""
        return _walk(self._place(container, folder), f"{folder}/", "", "")

    def names(self) -> list[str]:
        return sorted(path.name for path in self._root.glob("*"))

    def blobs(
        self, container: str, prefix: str, after: str, limit: int, is_shown: Callable[[str], bool] = lambda _: True
    ) -> list[StoredFile]:
        """In the order of their names, from the first beyond `after`. `is_shown` judges the names at the top."""
        folder = self.path(container)
        if not folder.is_dir():
            raise self._not_found(container, "")
        return list(islice(_walk(folder, "", prefix, after, is_shown), limit))

    def _not_found(self, container: str, name: str) -> BatchError:
        if name and self.path(container).is_dir():
            return BatchError("BlobNotFound", f"The name is {shorten(name)!r}.")
        return BatchError("ContainerNotFound", f"The name is {container!r}.")

    def _settle(self, folders: Iterable[Path]) -> None:
        """Make deletions in these folders last, and remove those that are left empty."""
        for folder in folders:
            with self._changing, suppress(*_ABSENT):
                sync_directory(folder)
                self._prune(folder)

    def _prune(self, folder: Path) -> None:
        with suppress(OSError):
            while folder != self._root:
                folder.rmdir()
                folder = folder.parent


def _remove_if_hollow(target: Path) -> None:
    """A crash can leave folders with nothing in them."""
    if target.is_dir() and not any(_walk(target, "", "", "")):
        for folder, _, _ in os.walk(target, topdown=False):
            os.rmdir(folder)


def _duplicate(source: Path) -> Path:
    """A stored file is replaced but never changed, so a hard link is as good as a copy."""
    twin = source.with_name(f".batchyard-{os.urandom(8).hex()}")
    try:
        os.link(source, twin)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.EMLINK):
            raise
        with source.open("rb") as original, twin.open("xb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy)
    return twin


def _walk(
    folder: Path | str, stem: str, prefix: str, after: str, is_shown: Callable[[str], bool] = lambda _: True
) -> Iterator[StoredFile]:
    """Enters only the folders that can hold a name with the prefix and beyond `after`."""
    try:
        with os.scandir(folder) as entries:
            # With its slash, a folder sorts where the names inside it do.
            names = [stem + entry.name + ("/" if entry.is_dir() else "") for entry in entries]
    except _ABSENT:
        return
    for name in sorted(names):
        if not name.endswith("/"):
            if name > after and name.startswith(prefix) and is_shown(name):
                with suppress(*_ABSENT):
                    status = os.stat(f"{folder}/{name.removeprefix(stem)}")
                    yield StoredFile(name, status.st_size, status.st_mtime_ns // 100)
        elif (name > after or after.startswith(name)) and (name.startswith(prefix) or prefix.startswith(name)):
            inner = f"{folder}/{name.removeprefix(stem)}"
            yield from _walk(inner, name, prefix, after) if is_shown(name) else ()
