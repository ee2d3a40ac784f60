"""Files that appear whole and durably, or not at all."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from batchyard.model.errors import BatchError

# One sync at the end of a huge file would hold up the database's own syncs for as long as it took.
_MOST_UNSYNCED_BYTES = 32 * 1024 * 1024
_SYNCERS = ThreadPoolExecutor(16, "sync")
# Each draft holds a descriptor, and others wait for the same threads.
MOST_DRAFTS = 32


@contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise BatchError("StorageFull") from None
        raise


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
        rest = memoryview(data)
        with needing_room():
            while rest:
                rest = rest[os.write(self.descriptor, rest) :]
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
            leftover.unlink()

    def begin(self) -> Draft:
        # Made only now, so that a server can start on a full disk.
        with needing_room():
            make_directories(self._directory)
        return Draft(self._directory)

    @contextmanager
    def synced(self, contents: Sequence[bytes]) -> Iterator[list[Draft]]:
        """A draft of each, ready to be moved. There should be no more than MOST_DRAFTS."""
        with ExitStack() as stack:
            drafts = [stack.enter_context(closing(self.begin())) for _ in contents]
            for draft, data in zip(drafts, contents, strict=True):
                draft.write(data)
            others = [_SYNCERS.submit(draft.sync) for draft in drafts[1:]]
            stack.callback(wait, others)
            drafts[0].sync()
            for other in others:
                other.result()
            yield drafts

    def store(self, target: Path, data: bytes) -> None:
        with closing(self.begin()) as draft:
            draft.write(data)
            draft.sync()
            draft.move_to(target)
