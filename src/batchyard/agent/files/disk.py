"""Notices when the nodes' file system runs short, and when it has room again."""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path

from batchyard.model.protocol.messages import MACHINE_LEAVING, DiskChanged
from batchyard.model.records import Failure

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
# A shortage ends this far above the limit, so that free space near the limit does not switch nodes on and off.
_RECOVERY_FACTOR = 1.1
_LEAST_FREE_INODES = 100


class DiskWatch:
    """It keeps looking by itself only while the disk is short or the machine is busy."""

    def __init__(self, path: Path, is_busy: Callable[[], bool], on_change: Callable[[DiskChanged], None]) -> None:
        self.lack_of_space: Failure | None = None
        self._pressure: Failure | None = None
        self._is_leaving = False
        self._loop = asyncio.get_running_loop()
        self._path = str(path)
        self._is_busy = is_busy
        self._on_change = on_change
        self._limit = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def shortage(self) -> Failure | None:
        """Why the nodes take no work."""
        return MACHINE_LEAVING if self._is_leaving else self.lack_of_space or self._pressure

    def note_leaving(self) -> None:
        self._is_leaving = True
        self._on_change(DiskChanged(shortage=self.shortage))

    def note_pressure(self, pressure: Failure | None) -> None:
        """Why launches wait, or None once none does. The server hears of it as it does of a full disk."""
        if (pressure is None) != (self._pressure is None):
            self._pressure = pressure
            log.warning("%s", pressure.message if pressure else "No launch waits for the machine any more.")
            self._on_change(DiskChanged(shortage=self.shortage))

    def set_limit(self, least_free_bytes: int) -> None:
        if least_free_bytes != self._limit:
            self._limit = least_free_bytes
            if self.lack_of_space is not None:
                self._change(self._shortage_below(self._limit))
        self.look()

    def look(self) -> None:
        if not self._limit:
            return
        shortage = self._shortage_below(self._limit * _RECOVERY_FACTOR if self.lack_of_space else self._limit)
        if (shortage is None) != (self.lack_of_space is None):
            self._change(shortage)
        if self._timer is None and (self.lack_of_space is not None or self._is_busy()):
            self._timer = self._loop.call_later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._timer = None
        self.look()

    def _shortage_below(self, needed: float) -> Failure | None:
        try:
            status = os.statvfs(self._path)
        except OSError:  # A directory that is gone is the next launch's to report.
            return None
        free = status.f_bavail * status.f_frsize
        # Some file systems have no size, and some no count of inodes.
        if status.f_blocks and free < needed:
            want = f"{free:,} bytes free, and nodes need {self._limit:,}"
        elif needed and status.f_files and status.f_favail < _LEAST_FREE_INODES:
            want = f"{status.f_favail} inodes free, and nodes need {_LEAST_FREE_INODES}"
        else:
            return None
        message = f"The disk of {self._path} has {want} to take work."
        return Failure(code="DiskFull", message=message, category="servererror")

    def _change(self, shortage: Failure | None) -> None:
        self.lack_of_space = shortage
        log.warning("%s", shortage.message if shortage else "The disk has room again.")
        self._on_change(DiskChanged(shortage=self.shortage))
