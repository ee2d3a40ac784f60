"""The files through which an agent process and its engine find each other."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from batchyard.host.descriptors import Descriptor
from batchyard.host.lease import Lease

_SOCKET = "agent.sock"


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "agent.log"

    @property
    def pid_file(self) -> Path:
        """Locked while an agent lives. Only a clean exit empties it."""
        return self.path / "agent.pid"

    @property
    def lease(self) -> Lease:
        return Lease(self.path / "lease")

    @property
    def leaving_mark(self) -> Path:
        """`join` makes it and sends SIGUSR1. The agent keeps touching it, and removes it when its tasks are gone."""
        return self.path / "leaving"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def lock(self) -> Descriptor | None:
        """Returns the descriptor that holds the lock, or None if another process has it."""
        descriptor = Descriptor(os.open(self.pid_file, os.O_RDWR | os.O_CREAT, 0o600))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def is_occupied(self) -> bool:
        if not self.pid_file.exists():
            return False
        lock = self.lock()
        if lock is not None:
            with lock:
                # Closing is not enough while another thread's new child still shares the descriptor.
                fcntl.flock(lock, fcntl.LOCK_UN)
        return lock is None

    def was_left_clean(self) -> bool:
        return not self.pid_file.exists() or self.pid_file.stat().st_size == 0

    def listen(self) -> socket.socket:
        """Only the holder of the lock may call this."""
        (self.path / _SOCKET).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with self._socket_address() as address:
            listener.bind(address)
            # Nobody can connect before listen, so there is no moment at which others could.
            os.chmod(address, 0o600)
        listener.listen()
        return listener

    def connect(self) -> socket.socket | None:
        """Returns None if no agent is listening."""
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with self._socket_address() as address:
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionError | BlockingIOError):
                return None
            raise
        return connection

    @contextlib.contextmanager
    def _socket_address(self) -> Iterator[str]:
        """An address holds 108 bytes at most, so it goes by way of a descriptor."""
        with Descriptor(os.open(self.path, os.O_PATH)) as directory:
            yield f"{directory.path}/{_SOCKET}"
