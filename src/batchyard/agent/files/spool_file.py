"""One stream of one launch in the spool, and how far the server has it."""

import os
import stat
from contextlib import suppress
from typing import Self

from batchyard.agent.errors import NO_ROOM
from batchyard.agent.files.trash import Trash
from batchyard.agent.pressure import is_exhaustion
from batchyard.agent.shim import stash
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.log_shipping import STREAMS, Cap, Chunk

_CHUNK_BYTES = 256 * 1024
# So many of the bytes last read are compared with the file when it changes, to notice that it was written afresh.
_OVERLAP = 64
# Freeing more than this takes long enough to hold up launches.
_LARGEST_UNLINKED = 4 * 1024 * 1024


class SpoolFile:
    """Offsets count in the stream, in which the file's first byte is at `base`.

    A task may empty the file by its name. The stream goes on after what was sent, with a new base.
    """

    def __init__(self, label: str, stream: int, base: int, held: Descriptor | None = None) -> None:
        self.stream = stream
        self.size = 0
        # Nothing writes to it any more, and `size` is its last.
        self.is_final = False
        # Whether the last `read_new` passed over anything.
        self.has_skipped = False
        self._label = label
        self._base = base
        self._held = held
        # The most that was ever sent, where the last read ended, and the last receipt.
        self._sent = self._reached = self._stored = 0
        # The file's size and time at the last look; a position in it, and the bytes that were read there.
        self._seen = (0, 0)
        self._last = (0, b"")
        # A position in the file and the bytes that belong there, until all are written; and how many are.
        self._rest: tuple[int, bytes] | None = None
        self._rest_written = 0
        # The stash that has a copy of those, and the file's inode.
        self._stashed: tuple[str, int] | None = None

    @classmethod
    def link(cls, descriptor: int, label: str, stream: int, base: int) -> Self:
        """Where no link can be made, as on a full disk, a descriptor serves for as long as this agent lives."""
        file = cls(label, stream, base)
        try:
            # With a directory given, Python calls linkat, which alone can follow the link in /proc.
            os.link(Descriptor(descriptor).path, file._path, src_dir_fd=descriptor)
        except OSError:
            file._held = Descriptor(os.dup(descriptor))
        return file

    @classmethod
    def parse(cls, path: str) -> tuple[str, Self]:
        """Returns the label too, without its directory. Raises ValueError."""
        label, stream, base = path.rsplit(",", 2)
        if int(stream) not in STREAMS:
            raise ValueError(stream)
        return os.path.basename(label), cls(label, int(stream), int(base))

    @property
    def is_sent(self) -> bool:
        """Whether the last `read_new` reached the end."""
        return self._reached >= self.size

    @property
    def is_stored(self) -> bool:
        return self.is_final and max(self._stored, self._base) >= self.size

    def is_open_as(self, descriptor: int) -> bool:
        return os.path.samestat(os.stat(self._path), os.fstat(descriptor))

    def hold(self, data: bytes, stashed_in: str) -> int | None:
        """They are read as the file's end from now on, and appended when there is room.

        Returns the file's inode if it holds any.
        """
        if data:
            with suppress(OSError):
                status = os.stat(self._path)
                self._rest, self._rest_written = (status.st_size, data), 0
                self._stashed = (stashed_in, status.st_ino)
        return self._stashed[1] if self._stashed else None

    def hold_stashed(self, stashed_in: str) -> int | None:
        """Take up what an earlier agent held."""
        with suppress(OSError):
            return self.hold(stash.get(stashed_in, os.stat(self._path)), stashed_in)
        return None

    def look(self, *, is_final: bool) -> int:
        """Bring `size` up to date, and return how much of that the server lacks."""
        if self._rest is not None:
            position, data = self._rest
            self.size, self.is_final = self._base + position + len(data), False
            # For `remove`, which goes by the size.
            self._seen = (position, 0)
            self._write_rest(data)
        elif not self.is_final:
            status = os.stat(self._path)
            seen = (status.st_size, status.st_mtime_ns)
            if self._base + status.st_size < self._sent or (seen != self._seen and self._was_overwritten()):
                self._start_afresh()
            self.size, self._seen, self.is_final = self._base + status.st_size, seen, is_final
        return self.size - self._stored

    def read_new(self, room: int, cap: Cap) -> list[Chunk]:
        """From the last receipt on. What the server would drop at once, between head and tail, is passed over."""
        chunks, offset = [], max(self._stored, self._base)
        self.has_skipped = False
        while offset < self.size and room > 0:
            if cap.head <= offset < self.size - cap.tail:
                offset, self.has_skipped = self.size - cap.tail, True
            end = cap.head if offset < cap.head < self.size else self.size
            if not (data := self.read(offset, min(end - offset, _CHUNK_BYTES))):
                # It has just been emptied, which the next look will find.
                self.is_final = False
                break
            chunks.append(Chunk(self.stream, offset, data, afresh=offset == self._base > 0))
            offset, room = offset + len(data), room - len(data)
            self._last = (offset - self._base - len(data[-_OVERLAP:]), data[-_OVERLAP:])
        self._sent = max(self._sent, offset)
        self._reached = offset
        return chunks

    def has(self, offset: int) -> bool:
        return offset >= self._base

    def read(self, offset: int, length: int) -> bytes:
        """Any thread may call this."""
        position = offset - self._base
        if (rest := self._rest) is not None and position >= rest[0]:
            return rest[1][position - rest[0] :][:length]
        with self._open() as file:
            return os.pread(file, length, position)

    def acknowledge(self, size: int) -> None:
        self._stored = max(self._stored, size)
        self._sent = max(self._sent, size)
        if size > self.size:
            # An earlier agent sent more than the file now holds, so it was emptied since.
            self.is_final = False

    def remove(self, trash: Trash) -> None:
        self._drop_rest()
        with suppress(OSError):
            if self._held is not None:
                held, self._held = self._held, None
                os.close(held)
            elif self._seen[0] <= _LARGEST_UNLINKED:
                os.unlink(self._path)
            else:
                directory, name = os.path.split(self._path)
                with Descriptor(os.open(directory, os.O_PATH)) as parent:
                    trash.discard(parent, name)

    @property
    def _path(self) -> str:
        return f"{self._label},{self.stream},{self._base}" if self._held is None else self._held.path

    def _open(self) -> Descriptor:
        try:
            return Descriptor(os.open(self._path, os.O_RDONLY))
        except PermissionError:
            # The task has taken the right to read its own output away.
            os.chmod(self._path, os.stat(self._path).st_mode | stat.S_IRUSR)
            return Descriptor(os.open(self._path, os.O_RDONLY))

    def _write_rest(self, data: bytes) -> None:
        try:
            with Descriptor(os.open(self._path, os.O_WRONLY | os.O_APPEND)) as file:
                while self._rest_written < len(data):
                    self._rest_written += os.write(file, data[self._rest_written :])
        except OSError as error:
            # After any other fault, waiting helps only until the server has them.
            if error.errno in NO_ROOM or is_exhaustion(error) or self._stored < self.size:
                return
        self._drop_rest()

    def _drop_rest(self) -> None:
        if self._stashed is not None:
            stash.remove(*self._stashed)
        self._rest = self._stashed = None

    def _was_overwritten(self) -> bool:
        position, data = self._last
        return bool(data) and self.read(self._base + position, len(data)) != data

    def _start_afresh(self) -> None:
        if self._held is None:
            os.rename(self._path, f"{self._label},{self.stream},{self._sent}")
        self._base, self._last = self._sent, (0, b"")
