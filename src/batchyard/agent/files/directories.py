"""The directories of nodes and tasks. Tasks may have done anything to them, so no link is ever followed."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from batchyard.agent.files.rights import Rights
from batchyard.agent.files.trash import Trash
from batchyard.host.descriptors import Descriptor, make_accessible, open_directory, open_entry
from batchyard.model import layout
from batchyard.model.records import Mount

# Appending keeps the output whole when a task also opens /dev/stdout.
_NEW_OUTPUT = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND
_HIDDEN_SHARED = "shared.hidden"


def path_parts(node_id: str, directory: str) -> tuple[str, ...]:
    """The names that lead from the directory of all nodes to one inside a node."""
    parts = (node_id, *filter(None, directory.split("/")))
    if "/" in node_id or any(part in ("", ".", "..") or "\0" in part for part in parts):
        raise PermissionError(errno.EACCES, "Not a directory of a node", f"{node_id}/{directory}")
    return parts


def read_only_folders(mounts: Sequence[Mount]) -> tuple[str, ...]:
    """Mounts are links, so two of one folder cannot differ, and the one that may write wins."""
    writable = {mount.folder for mount in mounts if not mount.is_read_only}
    return tuple(dict.fromkeys(mount.folder for mount in mounts if mount.folder not in writable))


class Nodes:
    def __init__(self, path: Path, trash: Trash) -> None:
        path.mkdir(exist_ok=True)
        self.path = path
        self._trash = trash

    def ids(self) -> list[str]:
        try:
            with os.scandir(self.path) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except FileNotFoundError:
            return []
        return sorted(filter(str.isprintable, names))

    def boot(self, node_id: str, mounts: Sequence[Mount] = ()) -> None:
        with self.provide(path_parts(node_id, layout.ROOT)) as root:
            for name in layout.NODE_DIRECTORIES:
                os.close(self._ensure_directory(root, name))
        self.restore_shared(node_id)
        for mount in mounts:
            self._mount(node_id, mount)

    def hide_shared(self, node_id: str) -> None:
        """Put an empty directory in its place, until `restore_shared`."""
        self.restore_shared(node_id)
        with self.open(path_parts(node_id, layout.ROOT)) as root:
            os.rename(layout.SHARED, _HIDDEN_SHARED, src_dir_fd=root, dst_dir_fd=root)
            os.mkdir(layout.SHARED, dir_fd=root)

    def restore_shared(self, node_id: str) -> None:
        """Of two files with one name the new one stays, and the old one is kept beside the shared directory."""
        with self.open(path_parts(node_id, layout.ROOT)) as root:
            try:
                hidden = open_directory(root, _HIDDEN_SHARED)
            except FileNotFoundError:
                return
            with hidden, self._ensure_directory(root, layout.SHARED) as shared:
                _merge(hidden, shared)
            _set_aside(root, _HIDDEN_SHARED, layout.SHARED)

    def _mount(self, node_id: str, mount: Mount) -> None:
        """It is a link, which needs no privilege, and which no removal of the node's files follows."""
        *above, name = path_parts(node_id, f"{layout.MOUNTS}/{mount.name}")
        with self.provide(above) as parent:
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                    os.unlink(name, dir_fd=parent)
                else:
                    _set_aside(parent, name, name)
            os.symlink(mount.folder, name, dir_fd=parent)

    def prepare_task(
        self,
        parts: Sequence[str],
        *,
        keep_contents: bool,
        keep_output: bool = False,
        working: Path | None = None,
        guard: Callable[[Descriptor], None] | None = None,
        uid: int | None = None,
    ) -> tuple[Descriptor, Descriptor]:
        """Make a task's directory, and return its stdout and stderr. Given `working`, its wd is a link to that.

        `guard` gets the directory before anything is put in it. Output is kept only if it is the account `uid`'s.
        """
        with self.provide(parts[:-1]) as parent:
            make = self._ensure_directory if keep_contents else self._fresh_directory
            task = make(parent, parts[-1])
        with task:
            if guard is not None:
                guard(task)
            for name in (layout.WORKING, layout.CERTIFICATES):
                if name == layout.WORKING and working is not None:
                    # Relative, so that the data directory can be moved.
                    self._link(task, name, os.path.relpath(working, self.path.joinpath(*parts)))
                elif keep_contents:
                    os.close(self._ensure_directory(task, name))
                else:
                    os.mkdir(name, dir_fd=task)
            open_output = partial(self._reopen_output, uid=uid) if keep_output else self._create_output
            stdout = open_output(task, layout.STDOUT)
            try:
                return stdout, open_output(task, layout.STDERR)
            except OSError:
                os.close(stdout)
                raise

    def take_away(self, parts: Sequence[str]) -> Path | None:
        """Move a directory, if it exists, to the trash. Returns where it now lies."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.open(parts[:-1], repair=True) as parent:
            return self._trash.take(parent, parts[-1])
        return None

    def prune_schedule(self, parts: Sequence[str]) -> None:
        """After the removal of a schedule's job, remove the schedule's own directory if that is empty."""
        if len(parts) == 4 and parts[1] == "workitems" and parts[3].startswith("job-"):
            with contextlib.suppress(OSError), self.open(parts[:2]) as parent:
                os.rmdir(parts[2], dir_fd=parent)

    def open(self, parts: Sequence[str], *, repair: bool = False) -> Descriptor:
        """Open a directory that exists. `repair` restores the rights that tasks took from those on the way."""
        directory = Descriptor(os.open(self.path, os.O_PATH))
        for part in parts:
            with directory as parent:
                if repair:
                    make_accessible(parent)
                directory = open_directory(parent, part)
        return directory

    def enter(self, parts: Sequence[str], rights: Rights) -> tuple[Descriptor, Rights]:
        """Open a directory to read in it. Also returns the rights that hold there."""
        directory = self.open(parts[:1])
        for part in parts[1:]:
            with directory as parent, open_directory(parent, part) as inner:
                rights, directory = rights.inside(inner), Descriptor(os.dup(inner))
        return directory, rights

    def provide(self, parts: Sequence[str]) -> Descriptor:
        """Open a directory, making or mending whatever is on the way to it."""
        if (intact := _open_if_intact("/".join((str(self.path), *parts)))) is not None:
            return intact
        self.path.mkdir(exist_ok=True)
        directory = self.open(())
        for part in parts:
            with directory as parent:
                directory = self._ensure_directory(parent, part)
        return directory

    def _ensure_directory(self, parent: int, name: str) -> Descriptor:
        try:
            directory = open_directory(parent, name)
        except (FileNotFoundError, NotADirectoryError):
            return self._fresh_directory(parent, name)
        with contextlib.suppress(OSError):  # If the rights matter, the next step fails and says so.
            make_accessible(directory)
        return directory

    def _fresh_directory(self, parent: int, name: str) -> Descriptor:
        try:
            os.mkdir(name, dir_fd=parent)
        except FileExistsError:
            self._trash.discard(parent, name)
            os.mkdir(name, dir_fd=parent)
        return open_directory(parent, name)

    def _link(self, parent: int, name: str, target: str) -> None:
        try:
            os.symlink(target, name, dir_fd=parent)
        except FileExistsError:
            self._trash.discard(parent, name)
            os.symlink(target, name, dir_fd=parent)

    def _reopen_output(self, task: int, name: str, uid: int | None) -> Descriptor:
        with contextlib.suppress(FileNotFoundError, PermissionError), open_entry(task, name) as entry:
            status = os.fstat(entry)
            if stat.S_ISREG(status.st_mode) and uid in (None, status.st_uid):
                return Descriptor(os.open(entry.path, os.O_RDWR | os.O_APPEND))
        return self._create_output(task, name)

    def _create_output(self, task: int, name: str) -> Descriptor:
        try:
            return Descriptor(os.open(name, _NEW_OUTPUT, 0o666, dir_fd=task))
        except FileExistsError:
            self._trash.discard(task, name)
            return Descriptor(os.open(name, _NEW_OUTPUT, 0o666, dir_fd=task))


def _merge(source: Descriptor, target: Descriptor) -> None:
    """Move over what the target lacks. What cannot be moved stays."""
    for name in os.listdir(source.path):
        with contextlib.suppress(OSError, RecursionError):
            if not os.access(name, os.F_OK, dir_fd=target, follow_symlinks=False):
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
                continue
            with open_directory(source, name) as inner_source, open_directory(target, name) as inner_target:
                _merge(inner_source, inner_target)
            os.rmdir(name, dir_fd=source)


def _set_aside(parent: int, name: str, stem: str) -> None:
    """Free a name without losing what tasks have put there."""
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError:
        os.rename(name, f"{stem}.old-{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=parent)


def _open_if_intact(path: str) -> Descriptor | None:
    """The short cut for nearly every launch: a writable directory, reached without a link."""
    try:
        directory = Descriptor(os.open(path, os.O_PATH | os.O_DIRECTORY))
    except OSError:
        return None
    if os.readlink(directory.path) == path and os.access(".", os.W_OK, dir_fd=directory):
        return directory
    os.close(directory)
    return None
