"""The agent's end of a command's standard streams, for a client that is far away and may ask twice."""

import asyncio
import os
import signal
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import FileIO

from batchyard.agent.files.users import User
from batchyard.model.errors import BatchError
from batchyard.model.protocol.messages import GRACE_SECONDS
from batchyard.model.protocol.terminals import LONGEST_WAIT
from batchyard.model.replies.terminals import TerminalOutput
from batchyard.model.specs.terminals import TerminalSettings, Window

TASK_ENDED = "The task has ended, and the command with it."

# For each stream. Beyond it the writer waits, as it would for a slow terminal.
_MOST_HELD_BYTES = 256 * 1024
# The most that a plain user can make a pipe hold.
_LARGEST_PIPE = 1024 * 1024
# Erase removes a whole UTF-8 character. Python has a name for it only from 3.13.
_IUTF8 = 0o40000


class Terminal:
    """A pseudo-terminal, or three pipes. Raises OSError.

    The command's ends stay open here until it is over, so that its exit, and nothing else, ends the streams.
    """

    def __init__(self, settings: TerminalSettings, user: User | None, logs: tuple[int, int] | None = None) -> None:
        """`logs` are files that get a copy of the output."""
        self.settings = settings
        # Set by whoever starts the command. It must end the command.
        self.on_hangup: Callable[[], object] = lambda: None
        self.on_resize: Callable[[], object] = lambda: None
        self.on_expiry: Callable[[], object] = lambda: None
        self.has_ended = False
        self.hangup = ""
        self._lease: asyncio.TimerHandle | None = None
        self._window = settings.window
        self._exit_code: int | None = None
        self._changed = asyncio.Event()
        with ExitStack() as opened:
            self.streams, ours = _open_pipes(opened) if settings.window is None else _open_pty(opened, settings.window)
            if user is not None:
                # Programs open /dev/stdout and their terminal by name.
                for descriptor in self.streams:
                    os.fchown(descriptor, user.uid, -1)
            copies = [_file(opened, os.dup(log)).fileno() for log in logs] if logs else [None, None]
            for file in ours:
                os.set_blocking(file.fileno(), False)
            self._input = _Input(ours[0], self._changed.set)
            self._outputs = [
                _Output(file.fileno(), copy, self._changed.set) for file, copy in zip(ours[1:], copies, strict=False)
            ]
            self._opened = opened.pop_all()
        self.renew()

    def renew(self) -> None:
        self.release()
        self._lease = asyncio.get_running_loop().call_later(self.settings.lease_seconds, self._expire)

    def release(self) -> None:
        """End the lease of one that nobody will ask for again."""
        if self._lease is not None:
            self._lease.cancel()

    async def read(self, offsets: tuple[int, int]) -> TerminalOutput:
        """Raises BatchError for an offset that has been passed, or is yet to come."""
        asked = list(zip(self._outputs, offsets, strict=False))
        for output, offset in asked:
            output.drop_before(offset)
        await self._until(lambda: self.has_ended or any(output.end > offset for output, offset in asked))
        data = [output.since(offset) for output, offset in asked]
        return TerminalOutput(
            stdout=data[0],
            stderr=b"".join(data[1:]),
            has_ended=self.has_ended,
            exit_code=self._exit_code,
            hangup=self.hangup,
        )

    async def write(self, offset: int, data: bytes, *, is_last: bool) -> int:
        """Returns how much input has been taken in all. Raises BatchError for an offset beyond that."""
        if offset > self._input.taken:
            raise BatchError("InvalidRange", f"The terminal has taken {self._input.taken} bytes of input.")
        if not data or await self._until(self._input.has_room):
            self._input.add(data[self._input.taken - offset :], is_last=is_last and self.settings.window is None)
        return self._input.taken

    def resize(self, window: Window) -> None:
        if self._window not in (None, window) and not (self.has_ended or self.hangup):
            self._window = window
            termios.tcsetwinsize(self._outputs[0].descriptor, (window.rows, window.columns))
            self.on_resize()

    def hang_up(self, reason: str) -> None:
        if not (self.has_ended or self.hangup):
            self.hangup = reason
            # First, so that the command does not take input that was cut short for all of it.
            self.on_hangup()
            self._close()

    def finish(self, exit_code: int | None, hangup: str = "") -> None:
        """The command is over, by itself or for this reason. What it wrote can still be read."""
        if not self.has_ended:
            self.has_ended, self._exit_code = True, exit_code
            self.hangup = self.hangup or hangup
            self._close()

    def _expire(self) -> None:
        self.hang_up(f"The terminal was hung up, as its client was silent for {self.settings.lease_seconds} s.")
        self.on_expiry()

    def _close(self) -> None:
        self._input.close()
        for output in self._outputs:
            output.drain()
        self._opened.close()
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()


def hang_up_on(leader: Callable[[], int | None]) -> None:
    """SIGHUP now, and SIGKILL after the grace, to a command's process group. `leader` gives None once it is gone."""

    def send(*numbers: int) -> None:
        # The command ends with its task in any case.
        with suppress(OSError):
            if pid := leader():
                for number in numbers:
                    os.killpg(pid, number)

    send(signal.SIGHUP, signal.SIGCONT)
    asyncio.get_running_loop().call_later(GRACE_SECONDS, send, signal.SIGKILL)


class _Input:
    def __init__(self, file: FileIO, on_change: Callable[[], None]) -> None:
        self.taken = 0
        self._loop = asyncio.get_running_loop()
        self._file = file
        self._on_change = on_change
        self._held = bytearray()
        self._is_whole = False

    def has_room(self) -> bool:
        return len(self._held) < _MOST_HELD_BYTES

    def add(self, data: bytes, *, is_last: bool) -> None:
        self.taken += len(data)
        if not (self._file.closed or self._is_whole):
            self._held += data
            self._is_whole = is_last
            self._loop.add_writer(self._file.fileno(), self._write)

    def close(self) -> None:
        if not self._file.closed:
            self._loop.remove_writer(self._file.fileno())
            self._file.close()
            self._held.clear()

    def _write(self) -> None:
        try:
            del self._held[: os.write(self._file.fileno(), self._held)]
        except BlockingIOError:
            return
        except OSError:
            self._held.clear()
        if not self._held:
            self._loop.remove_writer(self._file.fileno())
            if self._is_whole:
                self.close()
        self._on_change()


class _Output:
    """Holds what has been read, until the client asks for what follows it."""

    def __init__(self, descriptor: int, log: int | None, on_change: Callable[[], None]) -> None:
        self.descriptor = descriptor
        self.end = 0
        self._loop = asyncio.get_running_loop()
        self._log = log
        self._on_change = on_change
        self._held = bytearray()
        self._is_open = True
        self._loop.add_reader(descriptor, self._read)

    def since(self, offset: int) -> bytes:
        return bytes(self._held[self._position(offset) :])

    def drop_before(self, offset: int) -> None:
        del self._held[: self._position(offset)]
        if self._is_open and len(self._held) < _MOST_HELD_BYTES:
            self._loop.add_reader(self.descriptor, self._read)

    def drain(self) -> None:
        """Take what has been written so far. A process that was left behind may never stop writing."""
        limit = self.end + _LARGEST_PIPE
        while self._is_open and self.end < limit and self._read():
            pass
        self._stop()

    def _position(self, offset: int) -> int:
        start = self.end - len(self._held)
        if not start <= offset <= self.end:
            raise BatchError("InvalidRange", f"The terminal holds its output from byte {start} to {self.end}.")
        return offset - start

    def _read(self) -> bool:
        try:
            data = os.read(self.descriptor, _MOST_HELD_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._stop()
            return False
        self._held += data
        self.end += len(data)
        if self._log is not None:
            # A full disk is no reason to take the terminal away.
            with suppress(OSError):
                os.write(self._log, data)
        if len(self._held) >= _MOST_HELD_BYTES:
            self._loop.remove_reader(self.descriptor)
        self._on_change()
        return True

    def _stop(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_reader(self.descriptor)


# The command's three descriptors, and our files: for its input, and then for each of its outputs.
_Ends = tuple[tuple[int, int, int], tuple[FileIO, ...]]


def _open_pty(opened: ExitStack, window: Window) -> _Ends:
    ours, theirs = (_file(opened, descriptor) for descriptor in os.openpty())
    modes = termios.tcgetattr(theirs)
    modes[0] |= _IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, (window.rows, window.columns))
    return (theirs.fileno(), theirs.fileno(), theirs.fileno()), (_file(opened, os.dup(ours.fileno())), ours)


def _open_pipes(opened: ExitStack) -> _Ends:
    pipes = [[_file(opened, end) for end in os.pipe()] for _ in range(3)]
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = pipes
    return (stdin.fileno(), stdout.fileno(), stderr.fileno()), (to_stdin, from_stdout, from_stderr)


def _file(opened: ExitStack, descriptor: int) -> FileIO:
    """Unlike a bare descriptor, it can be closed twice."""
    return opened.enter_context(FileIO(descriptor))
