"""Copies a data directory, in use or not.

Whatever leads to processes stays behind: the agent's socket and journal, the nodes, the server's address, and the
identity of a Ray cluster. So a server on the copy cannot take the original's agents or tasks for its own.
"""

import base64
import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from batchyard.client.datadir import DataDirectory, open_private
from batchyard.client.provenance import Provenance
from batchyard.storage.blobs import is_own
from batchyard.storage.contents import ASIDE, DETAILS, PROPERTIES, TREES, key_of
from batchyard.storage.disk import sync_directory
from batchyard.storage.tree import open_plain, plain_status
from batchyard.store.backup import copy_database
from batchyard.store.errors import StoreError
from batchyard.store.logs import copy_logs

# Each piece is synced, as one sync of a huge file would hold up the server's commits on the same disk.
_PIECE_BYTES = 32 * 1024 * 1024
# The server may delete a file, or put a folder in its place, at any moment.
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)

_Copier = Callable[[BinaryIO, Path], None]


class BackupError(Exception):
    """No copy was made; the message says why."""


def back_up(data: DataDirectory, target: Path) -> None:
    with _naming_faults(target):
        _check_places(data, target)
        check_key(data)
        _make(data, target, _copy_open)


def back_up_before_migration(data: DataDirectory, schema: int) -> Path:
    target = data.backups / time.strftime(f"schema-{schema}-%Y%m%dT%H%M%SZ", time.gmtime())
    with _naming_faults(target):
        data.backups.mkdir(mode=0o700, exist_ok=True)
        _make(data, target, _link_open)
        sync_directory(data.path)
    return target


def _make(data: DataDirectory, target: Path, copy_stored: _Copier) -> None:
    """The target appears whole and durable, or not at all."""
    draft = Path(tempfile.mkdtemp(prefix=".batchyard-backup-", dir=target.parent))
    try:
        _fill(data, DataDirectory(draft), copy_stored)
        draft.rename(target)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    sync_directory(target.parent)


@contextmanager
def _naming_faults(target: Path) -> Iterator[None]:
    try:
        yield
    except StoreError as fault:
        raise BackupError(str(fault)) from fault
    except OSError as fault:
        raise BackupError(f"{fault.strerror} ({fault.filename or target})") from fault


def _check_places(data: DataDirectory, target: Path) -> None:
    if not data.database.is_file():
        raise BackupError(f"{data.path} holds no database; name the server's directory with --data")
    with suppress(FileNotFoundError, NotADirectoryError):
        target.lstat()
        raise BackupError(f"{target} exists already")
    if not target.parent.is_dir():
        raise BackupError(f"the folder {target.parent} does not exist")
    if target.resolve().is_relative_to(data.path.resolve()):
        raise BackupError(f"{target} is inside the data directory")


def check_key(data: DataDirectory) -> None:
    """A server on the copy would refuse to start, or make a new key that voids the SAS URLs in stored tasks."""
    try:
        if base64.b64decode(data.key_file.read_bytes().strip(), validate=True):
            return
        fault = "is empty"
    except FileNotFoundError:
        fault = "is missing"
    except ValueError:
        fault = "is not base64"
    raise BackupError(
        f"the account's key, {data.key_file}, {fault}. Put it back, or serve without that file to get a new key"
    )


def _fill(data: DataDirectory, copy: DataDirectory, copy_stored: _Copier) -> None:
    """Stored files are copied after the database, so they include the outputs of every task that it has as done."""
    packages = Path("storage/packages")
    # Packages are also copied before it, for one that is removed just after the snapshot.
    _copy_tree(data.path / packages, copy.path / packages, copy_stored)
    copy_database(data.database, copy.database)
    copy_logs(data.task_logs, copy.task_logs, copy.database)
    _copy_tree(data.path / packages, copy.path / packages, copy_stored)
    for container in (data.path / "storage" / TREES).glob("*"):
        _copy_container(container.name, data.path / "storage", copy.path / "storage", copy_stored)
    for name, file in _shared_files(data.path / "mounts", copy.path / "mounts"):
        _copy_open(file, copy.path / "mounts" / name)
    _copy_file(data.key_file, copy.key_file)
    _copy_file(data.account_file, copy.account_file)
    _copy_file(data.certificates, copy.certificates)
    _copy_file(data.engine_file, copy.engine_file)
    Provenance(is_backup=True).write(copy)
    for directory, _, _ in os.walk(copy.path):
        os.chmod(directory, 0o700)
        sync_directory(Path(directory))


def _copy_container(container: str, source: Path, target: Path, copy_stored: _Copier) -> None:
    tree, details = Path(TREES, container), Path(DETAILS, container)
    records = details / PROPERTIES
    # A pool may mount a user's container at any time, and its tasks then change the files in place.
    copy_blob = copy_stored if is_own(container) else _copy_open

    def copy_blobs(folder: Path, key: Callable[[str], str], *, only_new: bool = False) -> None:
        def properties(name: str) -> None:
            (target / records / key(name)).unlink(missing_ok=True)
            _copy_file(source / records / key(name), target / records / key(name), copy_stored)

        def is_wanted(name: str) -> bool:
            return not (only_new and (target / records / key(name)).exists())

        for name, file in _shared_files(source / folder, target / folder, is_wanted, properties):
            copy_blob(file, target / folder / name)

    # A blob can move between the tree and the folder beside it meanwhile, either way.
    copy_blobs(details / ASIDE, str)
    copy_blobs(tree, key_of)
    copy_blobs(details / ASIDE, str, only_new=True)
    for part in (source / details).glob("*"):
        if part.is_file():
            _copy_file(part, target / details / part.name, copy_stored)
        elif part.name not in (ASIDE, PROPERTIES):
            _copy_tree(part, target / details / part.name, copy_stored)


def _shared_files(
    source: Path,
    target: Path,
    is_wanted: Callable[[str], bool] = lambda _: True,
    while_current: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[str, BinaryIO]]:
    """Opens each plain file of a tree that tasks may write, and copies its folders and links. It follows no link.

    `while_current` has last been called at a moment when the file still had its name.
    """
    if not source.is_dir():
        _raise_unless_deleted(FileNotFoundError(errno.ENOENT, "", str(source)))
        return
    _check_outside(source, target)
    root = source.resolve()
    with suppress(*_GONE):
        for directory, folders, names, descriptor in os.fwalk(root, onerror=_raise_unless_gone):
            folder = Path(directory).relative_to(root)
            (target / folder).mkdir(parents=True, exist_ok=True)
            for name in folders + names:
                path = str(folder / name)
                if not is_wanted(path):
                    continue
                if (link := _link_target(name, descriptor)) is not None:
                    (target / path).symlink_to(link)
                while file := open_plain(name, descriptor):
                    with file:
                        while_current(path)
                        if (now := plain_status(name, descriptor)) and os.path.samestat(now, os.fstat(file.fileno())):
                            yield path, file
                            break


def _link_target(name: str, folder: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None


def _copy_tree(source: Path, target: Path, copy_stored: _Copier) -> None:
    """For what only the server writes. It follows links, as one may lead to a larger disk."""
    for directory, _, names in os.walk(source, onerror=_raise_unless_deleted, followlinks=True):
        _check_outside(Path(directory), target)
        folder = target / Path(directory).relative_to(source)
        for name in names:
            if not (folder / name).exists():
                _copy_file(Path(directory, name), folder / name, copy_stored)


def _check_outside(directory: Path, target: Path) -> None:
    if target.resolve().is_relative_to(directory.resolve()):
        raise BackupError(f"the copy would lie inside {directory}, which is part of the data directory")


def _link_open(original: BinaryIO, target: Path) -> None:
    """For files that never change. It takes no room and no time, which matters for a backup that nobody asked for."""
    try:
        # Without a folder, Python calls link(2), which would not follow the entry in /proc.
        os.link(f"/proc/self/fd/{original.fileno()}", target, src_dir_fd=original.fileno(), follow_symlinks=True)
    except OSError:
        _copy_open(original, target)


def _copy_open(original: BinaryIO, target: Path) -> None:
    """The server replaces files and never rewrites one, so what has been opened is whole. A blob needs its time."""
    with open(target, "xb", opener=open_private) as copy:
        while os.sendfile(copy.fileno(), original.fileno(), None, _PIECE_BYTES):
            os.fsync(copy.fileno())
        status = os.fstat(original.fileno())
        os.fchmod(copy.fileno(), 0o600 | status.st_mode & stat.S_IXUSR)
        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_file(source: Path, target: Path, copy_open: _Copier = _copy_open) -> None:
    try:
        original = source.open("rb")
    except OSError as fault:
        _raise_unless_deleted(fault)
        return
    with original:
        target.parent.mkdir(parents=True, exist_ok=True)
        copy_open(original, target)


def _raise_unless_gone(fault: OSError) -> None:
    if not isinstance(fault, _GONE):
        raise fault


def _raise_unless_deleted(fault: OSError) -> None:
    _raise_unless_gone(fault)
    if os.path.islink(fault.filename):
        raise BackupError(f"{fault.filename} is a link to something that is not there")
