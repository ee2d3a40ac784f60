"""The agent's own child processes, such as transfers and a container runtime's commands, supervised like tasks."""

import asyncio
import os
import signal
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import IO, NamedTuple, TypeVar

import msgspec

from batchyard.agent.process.supervisor import Supervisor
from batchyard.agent.process.tree import ProcessTree
from batchyard.host.exits import ExitWatch

_MOST_KEPT_BYTES = 1024 * 1024
_LONGEST_QUOTE = 1000
IDLE_SECONDS = 2.0

T = TypeVar("T")


class CompletedCommand(NamedTuple):
    # Negative for a signal.
    status: int
    stdout: str
    stderr: str

    @property
    def last_words(self) -> str:
        return self.stderr.strip()[-_LONGEST_QUOTE:] or f"it ended with status {self.status}"


class Subprocess:
    """It has the agent's environment and `variables`. Its output is collected, unless `output` names two files.

    Raises OSError or ValueError if it cannot be started.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None = None,
        output: tuple[int, int] = (PIPE, PIPE),
        cwd: str = "/",
        *,
        stdin: int = PIPE,
        keeps_all: bool = False,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        environment = {**os.environ, **(variables or {}), **supervisor.mark}

        def spawn() -> Popen[bytes]:
            stdout, stderr = output
            return Popen(
                arguments, env=environment, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
            )

        self._process, process_group = supervisor.start(spawn)
        self.exited: asyncio.Future[CompletedCommand] = self._loop.create_future()
        self._gone = asyncio.Event()
        self._tree = ProcessTree(self._loop, process_group, self._gone.set, on_kill=self._process.kill)
        self._outputs = (_Collector(self._process.stdout, keeps_all=keeps_all), _Collector(self._process.stderr))
        self._stdin = self._process.stdin  # None if it was given one.
        self._unwritten = bytearray()
        if self._stdin is not None:
            os.set_blocking(self._stdin.fileno(), False)
        ExitWatch(self._loop, self._process.pid, self._exited)

    def write(self, data: bytes) -> None:
        assert self._stdin is not None
        if not self.exited.done():
            self._unwritten += data
            self._loop.add_writer(self._stdin.fileno(), self._write, self._stdin.fileno())

    def signal(self, number: int) -> None:
        if not self.exited.done():
            os.kill(self._process.pid, number)

    async def outcome(self) -> CompletedCommand:
        """A cancellation kills the process, and is passed on only when that is gone."""
        try:
            return await asyncio.shield(self.exited)
        except asyncio.CancelledError:
            await self.kill()
            raise

    async def next_answer(self, kind: type[T]) -> T | None:
        """A line of JSON from its stdout, or None if it exits first. A cancellation is as for `outcome`."""
        try:
            while line := await self._outputs[0].next_line():
                # A site's hooks may print whenever Python starts.
                with suppress(msgspec.DecodeError):
                    return msgspec.json.decode(line, type=kind)
        except asyncio.CancelledError:
            await self.kill()
            raise
        return None

    async def kill(self) -> None:
        if not self._gone.is_set():
            self._tree.kill()
        await self._gone.wait()

    def _write(self, stdin: int) -> None:
        try:
            del self._unwritten[: os.write(stdin, self._unwritten)]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unwritten.clear()
        if not self._unwritten:
            self._loop.remove_writer(stdin)

    def _exited(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()
        self.exited.set_result(
            CompletedCommand(self._process.wait(), self._outputs[0].close(), self._outputs[1].close())
        )
        # What it left is not ended: rootless Podman keeps one process for all of a user's containers.
        self._tree.follow()


class IdleProcesses:
    """Those that wait a little for more work of their kind. One may have died meanwhile."""

    def __init__(self) -> None:
        self._waiting: dict[Subprocess, tuple[Hashable, asyncio.TimerHandle]] = {}

    def keep(self, child: Subprocess, kind: Hashable = None) -> None:
        self._waiting[child] = kind, asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, child)

    def take(self, kind: Hashable = None) -> Subprocess | None:
        """The latest, so that those which are not needed expire."""
        for child, (its_kind, expiry) in reversed(self._waiting.items()):
            if its_kind == kind:
                del self._waiting[child]
                expiry.cancel()
                return child
        return None

    async def close(self) -> None:
        while self._waiting:
            child, (_, expiry) = self._waiting.popitem()
            expiry.cancel()
            await child.kill()

    def _retire(self, child: Subprocess) -> None:
        del self._waiting[child]
        child.signal(signal.SIGKILL)


class _Collector:
    """Keeps what comes through a pipe, or its end."""

    def __init__(self, pipe: IO[bytes] | None, *, keeps_all: bool = False) -> None:
        self._keeps_all = keeps_all
        self._loop = asyncio.get_running_loop()
        self._pipe = pipe
        self._data = bytearray()
        # Set by the end of a line, and by that of the pipe.
        self._has_news = asyncio.Event()
        if pipe is not None:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._read, pipe.fileno())

    async def next_line(self) -> bytes | None:
        while not (length := self._data.find(b"\n") + 1):
            if self._pipe is None or self._pipe.closed:
                return None
            self._has_news.clear()
            await self._has_news.wait()
        line = bytes(self._data[:length])
        del self._data[:length]
        return line

    def close(self) -> str:
        if self._pipe is not None:
            self._read(self._pipe.fileno())
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()
            self._has_news.set()
        return self._data.decode(errors="replace")

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(descriptor, _MOST_KEPT_BYTES)
            self._data += chunk
            if b"\n" in chunk:
                self._has_news.set()
            if not self._keeps_all:
                del self._data[:-_MOST_KEPT_BYTES]
            if not chunk:
                self._loop.remove_reader(descriptor)
