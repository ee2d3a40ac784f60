"""A container's directory tree, in which tasks may put anything at any moment.

Each step is taken from an open folder and follows no link, so no name leads out of the tree. Only plain files count.
"""

import errno
import os
import stat
from bisect import bisect_left
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from batchyard.model.blobs import check_blob_name
from batchyard.storage.folder_cache import FolderCache

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Nothing is there, or something of another kind.
_NOT_THERE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO})


@dataclass
class Cursor:
    """Where a listing stands. Its reader may move `start` forward to skip names."""

    prefix: str
    start: str


def fits(name: str) -> bool:
    try:
        check_blob_name(name)
    except ValueError:
        return False
    return True


def open_plain(path: str | Path, folder: int | None = None) -> BinaryIO | None:
    with _if_there():
        # Opening a pipe would wait for its writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb", buffering=0)
        os.close(descriptor)
    return None


def plain_status(path: str | Path, folder: int | None = None) -> os.stat_result | None:
    with _if_there():
        status = os.lstat(path, dir_fd=folder)
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def inherit(descriptor: int, root: os.stat_result, mask: int) -> None:
    """Whoever may use a container's folder may use what the server puts in it."""
    if os.geteuid() == 0:
        os.fchown(descriptor, root.st_uid, root.st_gid)
    os.fchmod(descriptor, root.st_mode & mask)


class Tree:
    """Its methods take names that fit, and only one runs at a time."""

    def __init__(self, root: Path, cache: FolderCache, *, is_mounted: bool) -> None:
        self.root = root
        self.is_mounted = is_mounted
        self._cache = cache

    def status(self, name: str) -> os.stat_result | None:
        with _if_there(), self._folders(name) as folders:
            return plain_status(_last(name), folders[-1])
        return None

    def open(self, name: str) -> BinaryIO | None:
        with _if_there(), self._folders(name) as folders:
            return open_plain(_last(name), folders[-1])
        return None

    def file_above(self, name: str) -> str | None:
        """The file that stands where the name needs a folder."""
        path = ""
        with _if_there(), ExitStack() as opened:
            folder = self._open_root(opened)
            for part in name.split("/")[:-1]:
                if plain_status(part, folder):
                    return path + part
                folder, path = _enter(folder, part, opened), f"{path}{part}/"
        return None

    def move_in(self, source: Path, name: str) -> bool:
        """False if a folder with something in it has the name, or if what is above it is no folder."""
        with _if_there(), self._folders(name, make=True) as folders:
            self._remove_if_hollow(folders[-1], _last(name))
            with self._changing(folders[-1], _last(name), is_present=True):
                os.replace(source, _last(name), dst_dir_fd=folders[-1])
            os.fsync(folders[-1])
            return True
        return False

    def move_out(self, name: str, target: Path) -> None:
        with _if_there(), self._folders(name) as folders, self._changing(folders[-1], _last(name), is_present=False):
            os.replace(_last(name), target, src_dir_fd=folders[-1])

    def remove(self, name: str) -> None:
        """Also the folders that this leaves empty, unless a task may be about to write in them."""
        with _if_there(), self._folders(name) as folders:
            with self._changing(folders[-1], _last(name), is_present=False):
                os.unlink(_last(name), dir_fd=folders[-1])
            os.fsync(folders[-1])
            if not self.is_mounted:
                with suppress(OSError):
                    for parent, part in reversed(list(zip(folders[:-1], name.split("/"), strict=False))):
                        self._remove_folder(parent, part)

    def walk(self, cursor: Cursor) -> Generator[tuple[str, os.stat_result], None, None]:
        """In the order of their names."""
        with ExitStack() as opened:
            yield from self._walk(self._open_root(opened), "", cursor)

    def is_hollow(self) -> bool:
        """Whether it holds nothing but folders. What is no blob counts too, and so does a folder that is closed."""
        faults: list[OSError] = []
        with ExitStack() as opened, suppress(RecursionError, FileNotFoundError):
            for _, inner, files, folder in os.fwalk(".", onerror=faults.append, dir_fd=self._open_root(opened)):
                if files or any(stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode) for name in inner):
                    return False
            return not faults
        return False

    def _walk(self, folder: int, stem: str, cursor: Cursor) -> Iterator[tuple[str, os.stat_result]]:
        names, place = self._cache.names(folder), 0
        while cursor.start <= stem or cursor.start.startswith(stem):
            part, slash, _ = cursor.start[len(stem) :].partition("/") if cursor.start > stem else ("", "", "")
            place = bisect_left(names, part + slash, place)
            if place == len(names):
                return
            child, place = names[place], place + 1
            name = stem + child
            if not (name.startswith(cursor.prefix) or (child.endswith("/") and cursor.prefix.startswith(name))):
                return
            if not fits(name.removesuffix("/")):
                continue
            # What a task has closed to the server is passed over.
            with _if_there(), suppress(PermissionError), ExitStack() as opened:
                if child.endswith("/"):
                    yield from self._walk(_enter(folder, child[:-1], opened), name, cursor)
                elif status := plain_status(child, folder):
                    yield name, status

    @contextmanager
    def _folders(self, name: str, *, make: bool = False) -> Iterator[list[int]]:
        """From the root to the folder that holds the name."""
        with ExitStack() as opened:
            folders = [self._open_root(opened)]
            for part in name.split("/")[:-1]:
                is_new = make and self._make_folder(folders[-1], part)
                folders.append(_enter(folders[-1], part, opened))
                if is_new:
                    inherit(folders[-1], os.fstat(folders[0]), 0o2777)
                    os.fsync(folders[-2])
            yield folders

    def _open_root(self, opened: ExitStack) -> int:
        """The root may be a link, which only the server's owner can have made."""
        root = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, root)
        return root

    def _make_folder(self, parent: int, name: str) -> bool:
        with suppress(FileNotFoundError):
            os.lstat(name, dir_fd=parent)
            return False
        with suppress(FileExistsError), self._changing(parent, f"{name}/", is_present=True):
            os.mkdir(name, 0o700, dir_fd=parent)
            return True
        return False

    def _remove_if_hollow(self, parent: int, name: str) -> None:
        """A crash or a task can leave folders with only folders in them."""
        with suppress(OSError, RecursionError), ExitStack() as opened:
            folder = _enter(parent, name, opened)
            children = self._cache.names(folder)
            if all(child.endswith("/") for child in children) and not any(files for _, _, files, _ in _below(folder)):
                for _, inner, _, descriptor in _below(folder, topdown=False):
                    for each in inner:
                        os.rmdir(each, dir_fd=descriptor)
                self._remove_folder(parent, name)

    def _remove_folder(self, parent: int, name: str) -> None:
        with self._changing(parent, f"{name}/", is_present=False):
            os.rmdir(name, dir_fd=parent)

    def _changing(self, folder: int, name: str, *, is_present: bool) -> AbstractContextManager[None]:
        return nullcontext() if self.is_mounted else self._cache.changing(folder, name, is_present=is_present)


def _below(folder: int, *, topdown: bool = True) -> Iterator[tuple[str, list[str], list[str], int]]:
    return os.fwalk(".", topdown=topdown, dir_fd=folder)


def _enter(parent: int, name: str, opened: ExitStack) -> int:
    folder = os.open(name, _FOLDER, dir_fd=parent)
    opened.callback(os.close, folder)
    return folder


def _last(name: str) -> str:
    return name.rpartition("/")[2]


@contextmanager
def _if_there() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_THERE:
            raise
