"""Answers the requests in model/protocol/file_requests.py. It runs on worker threads, so it may take its time."""

import contextlib
import errno
import logging
import os
import stat
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from typing import NamedTuple

from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.rights import Rights
from batchyard.agent.files.safe_paths import leads_outside, public_name, real_name, resolve, split_path
from batchyard.agent.files.trash import Trash
from batchyard.agent.private.listing import list_written
from batchyard.agent.private.workspace import Workspace
from batchyard.host.descriptors import Descriptor, open_directory
from batchyard.model import layout
from batchyard.model.protocol.file_requests import (
    LARGEST_READ,
    DeleteFile,
    DiscardDirectories,
    DiskRequest,
    FileEntry,
    FileReply,
    ListFiles,
    ListWritten,
    Place,
    ReadFile,
    StatFile,
)
from batchyard.model.times import SECOND

log = logging.getLogger(__name__)

# A task can give a file any time, but a reply cannot carry one after the year 9999.
_LAST_INSTANT = 253_402_300_799 * SECOND
_ERROR_CODES: dict[int | None, str] = {
    errno.ENOENT: "FileNotFound",
    errno.ENOTDIR: "FileNotFound",
    errno.ENAMETOOLONG: "FileNotFound",
    errno.ENOTEMPTY: "DirectoryNotEmpty",
    errno.EMFILE: "ServerBusy",
    errno.ENFILE: "ServerBusy",
}


class FileBrowser:
    def __init__(self, nodes: Nodes, workspace: Workspace, trash: Trash, rights: Callable[[], Rights] = Rights) -> None:
        self._rights = rights
        self._nodes = nodes
        self._workspace = workspace
        self._trash = trash

    def answer(self, request: DiskRequest) -> FileReply:
        try:
            match request:
                case ListWritten():
                    return FileReply(directories=tuple(list_written(self._workspace, request.private, self._rights())))
                case DiscardDirectories():
                    self._workspace.discard(request)
                    return FileReply()
                case _:
                    return self._answer_in_place(request)
        except OSError as error:
            return FileReply(error=_ERROR_CODES.get(error.errno, "FileAccessDenied"), reason=f"{error.strerror}.")
        except Exception:  # A bug here is no reason to lose the agent's tasks.
            log.exception("Cannot answer %r.", request)
            return FileReply(error="InternalError")

    def _answer_in_place(self, request: ListFiles | StatFile | ReadFile | DeleteFile) -> FileReply:
        with contextlib.ExitStack() as held:
            place = self._open_place(request.place, held)
            match request:
                case ListFiles():
                    return place.list_files(request)
                case StatFile():
                    return place.stat_file(request)
                case ReadFile():
                    return place.read_file(request)
                case DeleteFile():
                    return place.delete_file(request, self._trash)

    def _open_place(self, place: Place, held: contextlib.ExitStack) -> "_OpenPlace":
        working = None
        if place.private is not None:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                directory = held.enter_context(self._workspace.open(place.private))
                working = _Root(
                    directory, str(self._workspace.working(place.private)), self._rights().inside(directory)
                )
            if not place.node_id:
                if working is None:
                    raise FileNotFoundError(errno.ENOENT, "The private directory is gone")
                return _OpenPlace(working)
        parts = path_parts(place.node_id, place.directory)
        directory, rights = self._open_in_node(parts)
        root = _Root(held.enter_context(directory), str(self._nodes.path.joinpath(*parts)), rights)
        return _OpenPlace(root, working, has_private=place.private is not None)

    def _open_in_node(self, parts: tuple[str, ...]) -> tuple[Descriptor, Rights]:
        try:
            return self._nodes.enter(parts, self._rights())
        except NotADirectoryError:
            raise PermissionError(errno.EACCES, "The directory has been replaced by a link or a file") from None


class _Root(NamedTuple):
    directory: Descriptor
    path: str
    rights: Rights


class _OpenPlace:
    """With a private directory, its wd is `working`, wherever the link of that name leads. None if that is gone."""

    def __init__(self, root: _Root, working: _Root | None = None, *, has_private: bool = False) -> None:
        self._root = root
        self._working = working
        self._has_private = has_private

    def stat_file(self, request: StatFile) -> FileReply:
        parts = split_path(request.path)
        with self._resolve(parts)[0] as file:
            return FileReply(entries=(_entry(parts, os.fstat(file)),))

    def read_file(self, request: ReadFile) -> FileReply:
        if request.offset < 0 or request.length < 0:
            return FileReply(error="InvalidRange", reason="An offset or a length is negative.")
        held, rights = self._resolve(split_path(request.path))
        with held:
            status = os.fstat(held)
            if not stat.S_ISREG(status.st_mode):
                raise PermissionError(errno.EACCES, "Only a regular file can be read")
            rights.require(held)
            with Descriptor(os.open(held.path, os.O_RDONLY | os.O_NONBLOCK)) as file:
                offset = min(request.offset, status.st_size)
                return FileReply(data=os.pread(file, min(request.length, LARGEST_READ), offset))

    def delete_file(self, request: DeleteFile, trash: Trash) -> FileReply:
        parts = split_path(request.path)
        if not parts or parts[-1] == "..":
            raise PermissionError(errno.EACCES, "The path must end in the name of something inside the directory")
        parent, rights = self._resolve(parts[:-1])
        with parent:
            rights.inside(parent)
            name = real_name(parent, parts[-1])
            try:
                os.unlink(name, dir_fd=parent)
            except IsADirectoryError:
                if request.recursive:
                    trash.discard(parent, name)
                else:
                    os.rmdir(name, dir_fd=parent)
        return FileReply()

    def list_files(self, request: ListFiles) -> FileReply:
        directory, _, start = request.prefix.replace("\\", "/").rpartition("/")
        parts = split_path(directory)
        if ".." in parts:
            raise leads_outside()
        walk = self._walk(parts, start, split_path(request.after), recursive=request.recursive)
        with contextlib.closing(walk):
            return FileReply(entries=tuple(islice(walk, max(request.limit, 0))))

    def _walk(
        self, top: list[str], start: str, after: list[str], *, recursive: bool
    ) -> Generator[FileEntry, None, None]:
        """Depth first, which is the order of path components. It keeps its own stack, as trees can be very deep."""
        try:
            directory, rights = self._open_without_links(top)
        except (FileNotFoundError, NotADirectoryError):
            return
        stack = [(directory, rights, top, _names(directory, rights, top, after, start))]
        try:
            while stack:
                directory, rights, above, names = stack[-1]
                public, name = next(names, ("", ""))
                if not name:
                    os.close(stack.pop()[0])
                    continue
                parts = [*above, public]
                # An entry that vanishes or is closed to us is left out.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    root, rest = self._start(parts)
                    parent, name = (directory, name) if rest else (root.directory, ".")
                    status = os.lstat(name, dir_fd=parent)
                    if parts > after:
                        yield _entry(parts, self._shown_status(parts, status))
                    if recursive and stat.S_ISDIR(status.st_mode):
                        with open_directory(parent, name) as inner:
                            inside = (rights if rest else root.rights).inside(inner)
                            below = Descriptor(os.dup(inner))
                        stack.append((below, inside, parts, _names(below, inside, parts, after)))
        finally:
            for directory, *_ in stack:
                os.close(directory)

    def _shown_status(self, parts: list[str], status: os.stat_result) -> os.stat_result:
        """A link to a file that can be read shows as that file."""
        if stat.S_ISLNK(status.st_mode):
            with contextlib.suppress(OSError), self._resolve(parts)[0] as target:
                if stat.S_ISREG((followed := os.fstat(target)).st_mode):
                    return followed
        return status

    def _open_without_links(self, parts: list[str]) -> tuple[Descriptor, Rights]:
        root, rest = self._start(parts)
        directory, rights = Descriptor(os.dup(root.directory)), root.rights
        for step in rest:
            with directory as parent, open_directory(parent, real_name(parent, step)) as inner:
                rights, directory = rights.inside(inner), Descriptor(os.dup(inner))
        return directory, rights

    def _resolve(self, parts: list[str]) -> tuple[Descriptor, Rights]:
        root, rest = self._start(parts)
        return resolve(root.directory, root.path, rest, root.rights)

    def _start(self, parts: list[str]) -> tuple[_Root, list[str]]:
        """The directory that confines a path, and the path from there."""
        if not self._has_private or parts[:1] != [layout.WORKING]:
            return self._root, parts
        if self._working is None:
            raise FileNotFoundError(errno.ENOENT, "The task left nothing in its working directory")
        return self._working, parts[1:]


def _names(
    directory: Descriptor, rights: Rights, parts: list[str], after: list[str], start: str = ""
) -> Iterator[tuple[str, str]]:
    """A directory's public and real names in order, less those that an earlier page has dealt with."""
    first = after[len(parts)] if len(after) > len(parts) and after[: len(parts)] == parts else ""
    try:
        rights.require(directory)
        names = ((public_name(name), name) for name in os.listdir(directory.path))
    except (FileNotFoundError, PermissionError):
        return
    yield from sorted(pair for pair in names if pair[0] >= first and pair[0].startswith(start))


def _entry(parts: list[str], status: os.stat_result) -> FileEntry:
    return FileEntry(
        name="/".join(parts),
        is_directory=stat.S_ISDIR(status.st_mode),
        size=status.st_size,
        modified=min(max(status.st_mtime_ns // 100, 0), _LAST_INSTANT),
        mode=status.st_mode,
    )
