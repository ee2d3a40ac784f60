"""Reads and changes a working directory by relative paths. Its task may have put links anywhere: none is followed."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple, Self, TypeAlias

from batchyard.host.descriptors import Descriptor, make_accessible, open_directory
from batchyard.model.protocol.directories import Kind

_KEPT_KINDS = frozenset((stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK))


class Stamp(NamedTuple):
    """Enough of an entry's status to tell whether it has been written since."""

    mode: int
    size: int
    modified: int
    inode: int
    # Where a link leads.
    target: str = ""
    # No program can set this time, but a chmod, a link or a rename moves it too.
    changed: int = 0

    @classmethod
    def of(cls, parent: int, name: str) -> Self:
        status = os.lstat(name, dir_fd=parent)
        target = os.readlink(name, dir_fd=parent) if stat.S_ISLNK(status.st_mode) else ""
        return cls(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino, target, status.st_ctime_ns)

    @property
    def kind(self) -> Kind:
        return Kind.FOLDER if stat.S_ISDIR(self.mode) else Kind.LINK if self.target else Kind.FILE

    def looks_like(self, earlier: "Stamp") -> bool:
        """Whatever its rights and change time."""
        return self[1:5] == earlier[1:5] and stat.S_IFMT(self.mode) == stat.S_IFMT(earlier.mode)

    def is_emptied(self, earlier: "Stamp") -> bool:
        """As by a power cut, which leaves a file its time."""
        return self.size == 0 < earlier.size and self.looks_like(earlier._replace(size=0))

    def is_still(self, earlier: "Stamp | None") -> bool:
        if earlier is None:
            return False
        if self.kind is Kind.FOLDER:
            return earlier.kind is Kind.FOLDER
        return self == earlier or self.is_emptied(earlier)


# By path. A folder comes before what it holds.
Contents: TypeAlias = dict[str, Stamp]


def scan(root: Descriptor) -> Contents:
    return {path: stamp for _, _, path, stamp in walk(root)}


def walk(root: Descriptor) -> Iterator[tuple[Descriptor, str, str, Stamp]]:
    """Every file, folder and link: its parent, which is open until the next, and its name, path and stamp.

    It keeps its own stack, as trees can be very deep.
    """
    top = iter(_names(root))
    stack = [(Descriptor(os.dup(root)), "", top)]
    try:
        while stack:
            folder, above, names = stack[-1]
            if (name := next(names, None)) is None:
                os.close(stack.pop()[0])
                continue
            try:
                stamp = Stamp.of(folder, name)
            except FileNotFoundError:  # A task may be at work here.
                continue
            if (kind := stat.S_IFMT(stamp.mode)) in _KEPT_KINDS:
                yield folder, name, above + name, stamp
            if kind == stat.S_IFDIR:
                with suppress(FileNotFoundError, NotADirectoryError), open_directory(folder, name) as inner:
                    below = iter(_names(inner))
                    stack.append((Descriptor(os.dup(inner)), f"{above}{name}/", below))
    finally:
        for folder, _, _ in stack:
            os.close(folder)


def open_parent(root: Descriptor, path: str) -> tuple[Descriptor, str]:
    """The folder that holds a path, and the name in it."""
    *parts, name = path.split("/")
    folder = Descriptor(os.dup(root))
    for step in parts:
        with folder as above:
            folder = open_directory(above, step)
    return folder, name


def remove(root: Descriptor, paths: Iterable[str]) -> None:
    """A folder goes only if nothing else is in it."""
    for _, group in groupby(sorted(paths, reverse=True), key=lambda path: path.rpartition("/")[0]):
        siblings = list(group)
        with suppress(FileNotFoundError, NotADirectoryError), open_parent(root, siblings[0])[0] as folder:
            for path in siblings:
                name = path.rpartition("/")[2]
                with suppress(FileNotFoundError, NotADirectoryError):
                    try:
                        _remove_one(folder, name)
                    except PermissionError:
                        make_accessible(folder)
                        _remove_one(folder, name)


def move_in(source: Descriptor, target: Descriptor, *, overwrite: bool = False) -> None:
    """Merge one folder into another. What finds its name taken stays behind, unless it may replace a file."""
    make_accessible(target)
    for name in _names(source):
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode)
        try:
            meets_folder = stat.S_ISDIR(os.lstat(name, dir_fd=target).st_mode)
        except FileNotFoundError:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
            continue
        if is_folder and meets_folder:
            with open_directory(source, name) as inner_source, open_directory(target, name) as inner_target:
                move_in(inner_source, inner_target, overwrite=overwrite)
        elif overwrite and not is_folder and not meets_folder:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)


def date_folders(root: Descriptor, times: Mapping[str, int]) -> None:
    """To fill a folder changes its time, by which programs such as Trainer choose the checkpoints to delete."""
    for path, modified in times.items():
        # A folder that is closed to us, or another user's, is no reason to fail the task.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            folder, name = open_parent(root, path)
            with folder:
                os.utime(name, ns=(modified, modified), dir_fd=folder, follow_symlinks=False)


def _names(folder: Descriptor) -> list[str]:
    if not os.access(folder.path, os.R_OK | os.X_OK):
        # What cannot be seen could not be saved, so a folder that its task closed is opened again.
        make_accessible(folder)
    return sorted(os.listdir(folder.path))


def _remove_one(folder: Descriptor, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
