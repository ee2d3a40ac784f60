"""Copies a launch's stdout and stderr from pipes to their files.

A command that had the files themselves would empty them with `> /dev/stderr`, which opens them anew.

A shim can be killed between any two steps, so no byte is ever in its memory alone. The kernel moves each from the pipe
to a buffer, at the offset that it is to have in the file. The agent holds the same pipe, buffer and open file, whose
position shows how far the shim has written.
"""

import ctypes
import fcntl
import math
import os
import select
import sys
import termios
import time
from contextlib import suppress

from batchyard.agent.shim.metering import Meter

# A writer that fills its pipe gets one of this size. Not all do, as the kernel limits the sum of a user's pipes.
_CHUNK_BYTES = 256 * 1024
_USUAL_PIPE_BYTES = 64 * 1024
# What a file does not take, as on a full disk, is held. With this much held, the writer has to wait.
_MOST_HELD_BYTES = 1024 * 1024
_RETRY_SECONDS = 0.1
_CLOSE_ON_EXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def new_buffer() -> int:
    """Raises OSError. Portable builds of Python lack os.memfd_create."""
    buffer: int = _libc.memfd_create(b"batchyard-output", _CLOSE_ON_EXEC)
    if buffer < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return buffer


def salvage(file: int, outlet: int, buffer: int) -> tuple[bytes, int]:
    """Finish for a shim that was killed. Returns what the file does not take, and the errno of that."""
    data = b""
    try:
        written = os.lseek(file, 0, os.SEEK_CUR)
        # With more, the task has emptied its file since.
        if 0 < (missing := os.fstat(buffer).st_size - written) <= 2 * _MOST_HELD_BYTES:
            data = os.pread(buffer, missing, written)
        data += _read_now(outlet, fcntl.fcntl(outlet, fcntl.F_GETPIPE_SZ))
        while data:
            data = data[os.write(file, data) :]
    except OSError as error:
        return data, error.errno or 0
    return b"", 0


def _read_now(outlet: int, size: int) -> bytes:
    os.set_blocking(outlet, False)
    try:
        return os.read(outlet, size)
    except BlockingIOError:
        return b""


class Relay:
    """One stream. The shim keeps the pipe's inlet open too, so that it is readable only when it has something.

    The file is appended to, since a gang's commands share theirs. That rules out a splice straight to it.
    """

    # When the file is to be tried again, and since when the pipe has not been read.
    retry_at = stalled_at = math.inf
    # Why the last write failed.
    errno = 0
    held = b""
    # The part of the buffer that is in use.
    _start = _end = 0
    _is_wide = False

    def __init__(self, file: int, outlet: int, buffer: int, poll: select.poll, meter: Meter) -> None:
        """The descriptors stay the caller's to close."""
        self.file = file
        self._outlet = outlet
        self._buffer = buffer
        self._poll = poll
        self._meter = meter
        poll.register(outlet, select.POLLIN)

    def copy(self) -> int:
        """One chunk. Returns its size."""
        if not (data := self._take()):
            return 0
        if len(data) >= _USUAL_PIPE_BYTES and not self._is_wide:
            self._is_wide = True
            with suppress(OSError):
                fcntl.fcntl(self._outlet, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        self._meter.output_bytes += len(data)
        self._end += len(data)
        self.held += data
        self.write()
        return len(data)

    def drain(self) -> None:
        """Copy all that has been written so far. A process that lingers may never stop writing."""
        left = int.from_bytes(fcntl.ioctl(self._outlet, termios.FIONREAD, bytes(4)), sys.byteorder)
        while left > 0 and (size := self.copy()):
            left -= size
        if self.held:
            self.write()

    def write(self) -> None:
        try:
            while self.held:
                self.held = self.held[os.write(self.file, self.held) :]
            self._empty_buffer()
            self.retry_at = math.inf
        except OSError as error:
            self.errno, self.retry_at = error.errno or 0, time.monotonic() + _RETRY_SECONDS
        is_stalled = self._end - self._start >= _MOST_HELD_BYTES
        if is_stalled != (self.stalled_at < math.inf):
            self.stalled_at = time.monotonic() if is_stalled else math.inf
            self._poll.modify(self._outlet, 0 if is_stalled else select.POLLIN)

    def close(self) -> None:
        self._poll.unregister(self._outlet)
        self._empty_buffer()

    def _take(self) -> bytes:
        if not self.held:
            self._start = self._end = os.lseek(self.file, 0, os.SEEK_END)
        try:
            size = os.splice(self._outlet, self._buffer, _CHUNK_BYTES, offset_dst=self._end, flags=os.SPLICE_F_NONBLOCK)
        except BlockingIOError:
            return b""
        except OSError:  # The limit on a file's size holds for the buffer too.
            return _read_now(self._outlet, _CHUNK_BYTES)
        return os.pread(self._buffer, size, self._end)

    def _empty_buffer(self) -> None:
        if self._end > self._start:
            os.ftruncate(self._buffer, 0)
            self._start = self._end
