"""Finds the process behind a lock file, so that a signal never goes to a stranger that has inherited its id."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, Signals
from time import sleep
from typing import TextIO

import psutil

from batchyard.client.datadir import DataDirectory
from batchyard.client.locks import try_lock
from batchyard.server.options import ServerOptions

POLL_SECONDS = 0.02
_BACKGROUND = "background"


@dataclass(frozen=True)
class LockOwner:
    process: psutil.Process
    is_background: bool

    @classmethod
    def of(cls, lock: Path) -> "LockOwner | None":
        """The process that the file names, if it has that very file open."""
        with suppress(OSError, ValueError, psutil.Error):
            pid, *words = lock.read_text().split()
            process, locked = psutil.Process(int(pid)), lock.stat()
            for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    if os.path.samestat(descriptor.stat(), locked):
                        return cls(process, _BACKGROUND in words)
        return None

    def signal(self, number: Signals) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.send_signal(number)
            # A suspended process acts on a signal only when it runs again.
            self.process.send_signal(SIGCONT)

    @property
    def is_alive(self) -> bool:
        try:
            # The first thread is a zombie before the last has let go of the files.
            is_over = self.process.status() == psutil.STATUS_ZOMBIE and self.process.num_threads() == 1
            return self.process.is_running() and not is_over
        except psutil.NoSuchProcess:
            return False


def record_owner(lock: TextIO, options: ServerOptions) -> None:
    """Write in the lock file that this process holds it. A full disk is no reason not to serve."""
    with suppress(OSError):
        os.ftruncate(lock.fileno(), 0)
        # A server in a thread has no say over its program's signals, and must not draw any.
        if not options.is_embedded:
            os.write(lock.fileno(), f"{os.getpid()} {_BACKGROUND if options.is_background else ''}\n".encode())


@contextmanager
def holding_start_lock(data: DataDirectory, pause: Callable[[float], None] = sleep) -> Iterator[None]:
    """Wait for `start.lock`, and hold it. `pause` may raise, to give up."""
    while True:
        with try_lock(data.start_lock) as lock:
            if lock is not None:
                yield
                return
        pause(POLL_SECONDS)
