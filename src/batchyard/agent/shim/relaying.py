"""Copies a launch's stdout and stderr from pipes to their files.

A command that had the files themselves would empty them with `> /dev/stderr`, which opens them anew.
"""

import fcntl
import math
import os
import select
import time
from contextlib import suppress

from batchyard.agent.shim.metering import Meter

# A writer that fills its pipe gets one of this size. Not all do, as the kernel limits the sum of a user's pipes.
_CHUNK_BYTES = 256 * 1024
_USUAL_PIPE_BYTES = 64 * 1024
# What a file does not take, as on a full disk, is held. With this much held, the writer has to wait.
_MOST_HELD_BYTES = 1024 * 1024
_RETRY_SECONDS = 0.1


class Relay:
    """One stream. It keeps `inlet` open too, so the pipe never ends and is readable only when it has something.

    The file is appended to, since a gang's commands share theirs. That rules out splice.
    """

    # When the file is to be tried again, and since when the pipe has not been read.
    retry_at = stalled_at = math.inf
    # Why the last write failed.
    errno = 0
    held = b""
    _is_used = _is_wide = False

    def __init__(self, file: int, poll: select.poll, meter: Meter) -> None:
        """The file stays the caller's to close. Raises OSError."""
        self.outlet, self.inlet = os.pipe()
        self._file = file
        self._poll = poll
        self._meter = meter
        poll.register(self.outlet, select.POLLIN)

    def copy(self) -> int:
        """One chunk. Returns its size."""
        if not self._is_used:
            self._is_used = True
            os.set_blocking(self.outlet, False)
        try:
            data = os.read(self.outlet, _CHUNK_BYTES)
        except BlockingIOError:
            return 0
        if len(data) >= _USUAL_PIPE_BYTES and not self._is_wide:
            self._is_wide = True
            with suppress(OSError):
                fcntl.fcntl(self.outlet, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        self._meter.output_bytes += len(data)
        self.held += data
        self.write()
        return len(data)

    def drain(self) -> None:
        """Copy all that has been written so far. A process that lingers may never stop writing."""
        left = fcntl.fcntl(self.outlet, fcntl.F_GETPIPE_SZ)
        while left > 0 and (size := self.copy()):
            left -= size

    def write(self) -> None:
        try:
            while self.held:
                self.held = self.held[os.write(self._file, self.held) :]
            self.retry_at = math.inf
        except OSError as error:
            self.errno, self.retry_at = error.errno or 0, time.monotonic() + _RETRY_SECONDS
        is_stalled = len(self.held) >= _MOST_HELD_BYTES
        if is_stalled != (self.stalled_at < math.inf):
            self.stalled_at = time.monotonic() if is_stalled else math.inf
            self._poll.modify(self.outlet, 0 if is_stalled else select.POLLIN)

    def close(self) -> None:
        self._poll.unregister(self.outlet)
        os.close(self.outlet)
        os.close(self.inlet)
