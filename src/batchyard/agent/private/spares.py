"""Keeps the shipped files that a task left unchanged for its job's next task, which saves a removal and a copy.

They lie in the trash, so none outlives its agent.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from batchyard.agent.files.trash import Trash
from batchyard.agent.private.contents import Contents
from batchyard.host.descriptors import Descriptor

_KEPT_SECONDS = 2.0


class Spare(NamedTuple):
    """Part of a copy of a shipped folder."""

    path: Path
    contents: Contents
    # On the monotonic clock.
    expiry: float


class Spares:
    """Any thread may use it. A `source` stands for a job, a Unix account and a version of the shipped folder."""

    def __init__(self, trash: Trash) -> None:
        self._trash = trash
        # The oldest first. While there is any source, a timer runs.
        self._by_source: dict[str, deque[Spare]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def gather(self, source: str, contents: Contents) -> Iterator[Path]:
        """A folder to fill with those contents. It is deleted if there are none, or if anything fails."""
        path, is_kept = self._trash.new_path(), False
        try:
            path.mkdir(mode=0o700)
            yield path
            if contents:
                self._keep(source, Spare(path, contents, time.monotonic() + _KEPT_SECONDS))
                is_kept = True
        finally:
            if not is_kept:
                self._trash.delete(path)

    def take(self, source: str, folder: Descriptor, name: str) -> Spare | None:
        """Move the newest to a free name in the folder."""
        with self._lock:
            if not (spares := self._by_source.get(source)):
                return None
            spare = spares.pop()
        try:
            os.rename(spare.path, name, dst_dir_fd=folder)
        except OSError:  # Someone who needed the space may have removed it.
            self._trash.delete(spare.path)
            return None
        return spare

    def _keep(self, source: str, spare: Spare) -> None:
        with self._lock:
            if not self._by_source:
                self._expire_in(_KEPT_SECONDS)
            self._by_source.setdefault(source, deque()).append(spare)

    def _expire_in(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self._expire)
        timer.daemon = True
        timer.start()

    def _expire(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._drop_until(now)
            try:
                if self._by_source:
                    self._expire_in(min(spares[0].expiry for spares in self._by_source.values()) - now)
            except RuntimeError:
                self._drop_until(float("inf"))

    def _drop_until(self, expiry: float) -> None:
        for spares in self._by_source.values():
            while spares and spares[0].expiry <= expiry:
                self._trash.delete(spares.popleft().path)
        self._by_source = {source: spares for source, spares in self._by_source.items() if spares}
