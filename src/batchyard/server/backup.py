"""Copies a data directory, in use or not.

Whatever leads to processes stays behind: the agent's socket and journal, the nodes, the server's address, and the
identity of a Ray cluster. So a server on the copy cannot take the original's agents or tasks for its own.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchyard.client.datadir import DataDirectory, open_private
from batchyard.client.provenance import Provenance
from batchyard.storage.disk import sync_directory
from batchyard.store.backup import copy_database
from batchyard.store.errors import StoreError
from batchyard.store.logs import copy_logs

# Each piece is synced, as one sync of a huge file would hold up the server's commits on the same disk.
_PIECE_BYTES = 32 * 1024 * 1024
# The server may delete a file, or put a folder in its place, at any moment.
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)

_Copier = Callable[[Path, Path], None]


class BackupError(Exception):
    """No copy was made; the message says why."""


def back_up(data: DataDirectory, target: Path) -> None:
    with _naming_faults(target):
        _check_places(data, target)
        _make(data, target, _copy_file)


def back_up_before_migration(data: DataDirectory, schema: int) -> Path:
    target = data.backups / time.strftime(f"schema-{schema}-%Y%m%dT%H%M%SZ", time.gmtime())
    with _naming_faults(target):
        data.backups.mkdir(mode=0o700, exist_ok=True)
        _make(data, target, _link_file)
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


def _fill(data: DataDirectory, copy: DataDirectory, copy_stored: _Copier) -> None:
    """Stored files are copied after the database, so they include the outputs of every task that it has as done."""
    packages, containers = Path("storage/packages"), Path("storage/containers")
    # Packages are also copied before it, for one that is removed just after the snapshot.
    _copy_tree(data.path / packages, copy.path / packages, copy_stored)
    copy_database(data.database, copy.database)
    copy_logs(data.task_logs, copy.task_logs, copy.database)
    for folder in (packages, containers):
        _copy_tree(data.path / folder, copy.path / folder, copy_stored)
    _copy_file(data.key_file, copy.key_file)
    _copy_file(data.engine_file, copy.engine_file)
    Provenance(is_backup=True).write(copy)
    for directory, _, _ in os.walk(copy.path):
        os.chmod(directory, 0o700)
        sync_directory(Path(directory))


def _copy_tree(source: Path, target: Path, copy_file: _Copier) -> None:
    """It follows links, as the server does. One may lead to a larger disk."""
    real_target = target.resolve()
    for directory, _, names in os.walk(source, onerror=_raise_unless_deleted, followlinks=True):
        if real_target.is_relative_to(os.path.realpath(directory)):
            raise BackupError(f"the copy would lie inside {directory}, which is part of the data directory")
        folder = target / Path(directory).relative_to(source)
        for name in names:
            if not (folder / name).exists():
                copy_file(Path(directory, name), folder / name)


def _link_file(source: Path, target: Path) -> None:
    """It takes no room and no time, which matters for a backup that nobody asked for."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        _copy_file(source, target)


def _copy_file(source: Path, target: Path) -> None:
    """The server replaces files and never rewrites one, so what has been opened is whole."""
    try:
        original = source.open("rb")
    except OSError as fault:
        _raise_unless_deleted(fault)
        return
    with original:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(target, "xb", opener=open_private) as copy:
            while os.sendfile(copy.fileno(), original.fileno(), None, _PIECE_BYTES):
                os.fsync(copy.fileno())
            status = os.fstat(original.fileno())
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def _raise_unless_deleted(fault: OSError) -> None:
    if not isinstance(fault, _GONE):
        raise fault
    if os.path.islink(fault.filename):
        raise BackupError(f"{fault.filename} is a link to something that is not there")
