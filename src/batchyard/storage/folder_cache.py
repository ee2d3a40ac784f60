"""The sorted contents of large folders, so that a page of a listing does not read its whole folder."""

import os
import threading
import time
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

_FEWEST_NAMES = 64
# About 200 MB.
_MOST_NAMES = 2_000_000
_SECOND = 1_000_000_000
_KERNEL_TICK = _SECOND // 50


class FolderCache:
    """An entry holds for as long as its folder's change time does. Threads must not share a folder."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[int, int], tuple[int, list[str]]] = OrderedDict()
        self._size = 0

    def names(self, folder: int) -> list[str]:
        """Of the plain files and the folders. A folder's ends in a slash, so it sorts where the names in it do."""
        now, status = time.time_ns(), os.fstat(folder)
        if (names := self._take(status)) is None:
            with os.scandir(folder) as entries:
                names = sorted(filter(None, map(_name, entries)))
            # A second change within one tick of the file system's clock would leave the time as it is.
            if now - status.st_ctime_ns < (_KERNEL_TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND):
                return names
        self._keep(status, names)
        return names

    @contextmanager
    def changing(self, folder: int, name: str, *, is_present: bool) -> Iterator[None]:
        """Spares the next listing a scan. It is only for a folder that nobody else changes meanwhile."""
        before = os.fstat(folder)
        names = self._take(before)
        try:
            yield
        except OSError:
            self._keep(before, names or [])
            raise
        if names is not None:
            place = bisect_left(names, name)
            names[place : place + (names[place : place + 1] == [name])] = [name] if is_present else []
            self._keep(os.fstat(folder), names)

    def _take(self, status: os.stat_result) -> list[str] | None:
        with self._lock:
            changed, names = self._entries.pop((status.st_dev, status.st_ino), (None, []))
            self._size -= len(names)
        return names if changed == status.st_ctime_ns else None

    def _keep(self, status: os.stat_result, names: list[str]) -> None:
        if len(names) < _FEWEST_NAMES:
            return
        with self._lock:
            self._entries[status.st_dev, status.st_ino] = status.st_ctime_ns, names
            self._size += len(names)
            while self._size > _MOST_NAMES and len(self._entries) > 1:
                self._size -= len(self._entries.popitem(last=False)[1][1])


def _name(entry: os.DirEntry[str]) -> str | None:
    if entry.is_file(follow_symlinks=False):
        return entry.name
    return f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else None
