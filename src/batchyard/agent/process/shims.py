"""The agent's end of the shims and their fork server."""

import asyncio
import errno
import fcntl
import logging
import os
import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import Popen
from typing import TypeAlias

from batchyard.agent.shim.protocol import Buffers, Message, Start, encode, take_messages
from batchyard.agent.shim.relaying import new_buffer
from batchyard.host.descriptors import Descriptor
from batchyard.host.installation import module_command
from batchyard.model.protocol.messages import GRACE_SECONDS

log = logging.getLogger(__name__)

# Stdin, stdout and stderr.
Streams: TypeAlias = tuple[int, int, int]

_READ_BYTES = 4096
# A shim that has been idle for between one and two of these exits.
_IDLE_SECONDS = 10
_LOOK_SECONDS = 0.005


class ShimConnection:
    def __init__(self, loop: asyncio.AbstractEventLoop, connection: socket.socket, buffers: tuple[int, ...]) -> None:
        self._loop = loop
        self._buffers = buffers
        self._socket = connection
        self._received = bytearray()
        self._unsent = b""
        self._has_read_all = True
        self._on_message: Callable[[Message], object] = lambda _: None
        self._on_lost: Callable[[bool], object] = lambda _: None
        connection.setblocking(False)
        loop.add_reader(connection.fileno(), self._read)

    def listen(self, on_message: Callable[[Message], object], on_lost: Callable[[bool], object]) -> None:
        """`on_lost` hears whether the shim had read all that was sent, and must see to it that this is closed."""
        self._on_message, self._on_lost = on_message, on_lost

    def send(self, message: Message, streams: tuple[int, ...] | None = None) -> None:
        """Raises OSError, but only if there are streams."""
        data = encode(message)
        if streams is not None and self._unsent:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        if streams is not None:
            try:
                data = data[_send_descriptors(self._socket, data, streams) :]
            except ConnectionError:
                self._has_read_all = False
                return
        if data:
            self._unsent += data
            self._write()

    def take_buffers(self) -> tuple[int, ...]:
        """Those through which it relays output. They become the caller's to close."""
        buffers, self._buffers = self._buffers, ()
        return buffers

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        for buffer in self.take_buffers():
            os.close(buffer)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent = b""
        if self._unsent:
            self._loop.add_writer(self._socket.fileno(), self._write)
        else:
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data, self._has_read_all = b"", False
        if not data:
            self._on_lost(self._has_read_all)
        self._received += data
        for message in take_messages(self._received):
            self._on_message(message)


class Shims:
    """Hands out idle shims, and has new ones made."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._tree = ""
        self._lock: int | None = None
        self._fork_server: tuple[Popen[bytes], socket.socket] | None = None
        # In the order in which they became idle, with the time of that.
        self._idle: dict[ShimConnection, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def lock(self) -> None:
        """Wait until no shim of this directory is left. Each shares the lock of the agent that started it."""
        lock = os.open(self._directory, os.O_RDONLY)
        await _acquire(lock)
        self._lock = lock

    def open(self, tree: str | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._tree = tree or ""
        with suppress(OSError):  # The first launch tries again, and says why it cannot.
            self._start_fork_server()

    def start(self, start: Start, streams: tuple[int, ...]) -> ShimConnection:
        """The caller must listen at once, and release it in the end. Raises OSError."""
        shim = self._idle.popitem()[0] if self._idle else self._new()
        try:
            shim.send(start, streams)
        except OSError:
            shim.close()
            raise
        return shim

    def release(self, shim: ShimConnection, *, is_reusable: bool) -> None:
        if not is_reusable:
            shim.close()
            return
        shim.listen(lambda _: None, lambda _: self._dismiss(shim))
        self._idle[shim] = self._loop.time()
        self._timer = self._timer or self._loop.call_later(_IDLE_SECONDS, self._dismiss_unused)

    async def close(self) -> None:
        """Returns when all are gone."""
        for shim in list(self._idle):
            self._dismiss(shim)
        if self._fork_server is not None:
            self._fork_server[1].close()
        if self._lock is not None:
            # By the descriptor, since the directory may have been deleted.
            again = os.open(f"/proc/self/fd/{self._lock}", os.O_RDONLY)
            os.close(self._lock)
            await _acquire(again)
            os.close(again)
        if self._fork_server is not None:
            self._fork_server[0].wait()

    def _dismiss(self, shim: ShimConnection) -> None:
        del self._idle[shim]
        shim.close()

    def _dismiss_unused(self) -> None:
        for shim in [shim for shim, since in self._idle.items() if since <= self._loop.time() - _IDLE_SECONDS]:
            self._dismiss(shim)
        self._timer = self._loop.call_later(_IDLE_SECONDS, self._dismiss_unused) if self._idle else None

    def _new(self) -> ShimConnection:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as undo:
            undo.enter_context(ours)
            buffers = tuple(undo.enter_context(Descriptor(new_buffer())) for _ in range(2))
            _send_descriptors(ours, encode(Buffers()), buffers)
            try:
                self._ask_for_shim(theirs)
            except ConnectionError:
                log.warning("The fork server of the shims has died, and is replaced.")
                self._forget_fork_server()
                self._ask_for_shim(theirs)
            undo.pop_all()
        return ShimConnection(self._loop, ours, buffers)

    def _ask_for_shim(self, connection: socket.socket) -> None:
        _, requests = self._fork_server or self._start_fork_server()
        _send_descriptors(requests, b"\0", (connection.fileno(),))

    def _start_fork_server(self) -> tuple[Popen[bytes], socket.socket]:
        assert self._lock is not None
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as undo:
            undo.enter_context(ours)
            command = [*module_command("batchyard.agent.shim"), str(self._lock), str(GRACE_SECONDS), self._tree]
            process = Popen(command, cwd="/", stdin=theirs.fileno(), pass_fds=[self._lock], start_new_session=True)
            undo.pop_all()
        # A burst of launches can outrun it, and waiting for a few forks is better than telling of a shortage.
        ours.settimeout(1)
        self._fork_server = (process, ours)
        return self._fork_server

    def _forget_fork_server(self) -> None:
        if self._fork_server is not None:
            process, requests = self._fork_server
            self._fork_server = None
            requests.close()
            process.wait()


async def _acquire(lock: int) -> None:
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(_LOOK_SECONDS)


def _send_descriptors(connection: socket.socket, data: bytes, descriptors: tuple[int, ...]) -> int:
    packed = struct.pack(f"{len(descriptors)}i", *descriptors)
    try:
        return connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])
    except OSError as error:
        # Descriptors under way count against the limit on open files. Either passes when the receiver catches up.
        if isinstance(error, TimeoutError) or error.errno == errno.ETOOMANYREFS:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from error
        raise
