"""Files that appear whole and durably, or not at all."""

import ctypes
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from batchyard.model.errors import BatchError

# One sync at the end of a huge file would hold up the database's own syncs for as long as it took.
_MOST_UNSYNCED_BYTES = 32 * 1024 * 1024
_SYNCERS = ThreadPoolExecutor(16, "sync")
_MOST_OPEN_FILES = 64
_FILES_PER_SYNCER = 8

_sync_file_range = ctypes.CDLL(None).sync_file_range
_sync_file_range.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
_SYNC_FILE_RANGE_WRITE = 2


@contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise BatchError("StorageFull") from None
        raise


def sync_directory(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_synced(files: Iterable[tuple[str, bytes]]) -> None:
    """Make new files, whose folders are left to be synced.

    The disk gets many before the first is waited for, so they share a commit of the file system's journal.
    """
    remaining = iter(files)
    while group := list(islice(remaining, _MOST_OPEN_FILES)):
        descriptors = []
        try:
            with needing_room():
                for path, data in group:
                    descriptors.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                    _write_all(descriptors[-1], data)
                for descriptor in descriptors:
                    # Only a hint. The sync tells of any fault.
                    _sync_file_range(descriptor, 0, 0, _SYNC_FILE_RANGE_WRITE)
                _sync_together(descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def _sync_together(descriptors: Sequence[int]) -> None:
    """Each sync flushes the disk's cache, but those that overlap share a flush."""

    def sync_share(start: int) -> None:
        for descriptor in descriptors[start : start + _FILES_PER_SYNCER]:
            os.fsync(descriptor)

    others = [_SYNCERS.submit(sync_share, at) for at in range(_FILES_PER_SYNCER, len(descriptors), _FILES_PER_SYNCER)]
    try:
        sync_share(0)
    finally:
        wait(others)
    for other in others:
        other.result()


def _write_all(descriptor: int, data: bytes | bytearray) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


@contextmanager
def meanwhile(sync: Callable[[], None]) -> Iterator[None]:
    """Syncs that overlap share one commit of the file system's journal, and one flush of the disk."""
    future = _SYNCERS.submit(sync)
    try:
        yield
    finally:
        future.result()


def make_directories(path: Path) -> None:
    missing = []
    while not path.is_dir():
        missing.append(path)
        path = path.parent
    for directory in reversed(missing):
        directory.mkdir(mode=0o700, exist_ok=True)
    # After all are made, so that one commit of the file system's journal serves for them.
    for directory in missing:
        sync_directory(directory.parent)


class Draft:
    """A file that is being received. Whoever begins one must close it."""

    def __init__(self, directory: Path) -> None:
        with needing_room():
            self.descriptor, name = tempfile.mkstemp(dir=directory)
        self.path = Path(name)
        self._unsynced = 0

    def write(self, data: bytes | bytearray) -> None:
        with needing_room():
            _write_all(self.descriptor, data)
        self._wrote(len(data))

    def append(self, file: BinaryIO, offset: int, size: int) -> int:
        """Copies inside the kernel. Returns the number of bytes, which is less if the file ends early."""
        done = 0
        while done < size:
            with needing_room():
                piece = min(size - done, _MOST_UNSYNCED_BYTES)
                sent = os.sendfile(self.descriptor, file.fileno(), offset + done, piece)
            if not sent:
                break
            done += sent
            self._wrote(sent)
        return done

    def sync(self) -> None:
        with needing_room():
            os.fsync(self.descriptor)
        self._unsynced = 0

    def move_to(self, target: Path) -> None:
        """Call `sync` first."""
        with needing_room():
            make_directories(target.parent)
            self.path.replace(target)
            sync_directory(target.parent)

    def close(self) -> None:
        with suppress(FileNotFoundError):
            self.path.unlink()
        os.close(self.descriptor)

    def _wrote(self, size: int) -> None:
        self._unsynced += size
        if self._unsynced >= _MOST_UNSYNCED_BYTES:
            self.sync()


class Inbox:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        for leftover in directory.glob("*"):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()

    def begin(self) -> Draft:
        # Made only now, so that a server can start on a full disk.
        with needing_room():
            make_directories(self._directory)
        return Draft(self._directory)

    @contextmanager
    def folder(self) -> Iterator[str]:
        """For many small files. What has not been moved out of it by the end is discarded."""
        with needing_room():
            make_directories(self._directory)
            path = tempfile.mkdtemp(dir=self._directory)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def store(self, target: Path, data: bytes) -> None:
        with closing(self.begin()) as draft:
            draft.write(data)
            draft.sync()
            draft.move_to(target)
