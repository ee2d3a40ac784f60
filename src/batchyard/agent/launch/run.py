"""One launch, from its spawn until the last of its descendants is gone."""

import asyncio
import errno
import itertools
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.agent.clock import now
from batchyard.agent.errors import RefusalError, memory_failure, output_failure
from batchyard.agent.launch.coordinator_pipe import CoordinatorPipe
from batchyard.agent.launch.launcher import Spawned, refusal_of
from batchyard.agent.process.groups import ProcessGroup
from batchyard.agent.process.shims import Streams
from batchyard.agent.process.supervisor import Supervisor
from batchyard.agent.process.tree import ProcessTree, grace_seconds
from batchyard.agent.process.watching import LiveUsage, Watch
from batchyard.agent.shim import stash
from batchyard.agent.shim.protocol import MAIN, End, Ended, Exited, Kill, Message, Refused, Start, Started
from batchyard.agent.shim.relaying import salvage
from batchyard.model.protocol.messages import BarriersReported, ErrorReported, Finished, Launch
from batchyard.model.terminal_text import as_shown
from batchyard.model.times import Instant
from batchyard.model.usage import Usage

_TAIL_BYTES = 2048
# More is read than is kept, as colours and redrawn progress bars take bytes and leave no text.
_READ_BYTES = 8 * _TAIL_BYTES
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))
_KILLED = -signal.SIGKILL


class LaunchCallbacks(NamedTuple):
    """Either `refused` is called, or `finished` and then `gone`. Time passes between those while processes linger."""

    coordinator_reported: Callable[[ErrorReported | BarriersReported], None]
    # With the order, the files of stdout and stderr, and their ends for which the disk had no room.
    unwritten: Callable[[int, Sequence[int], Sequence[bytes]], None]
    # With the order, if it is not over within moments.
    lasts: Callable[[int], None]
    refused: Callable[["RunningLaunch", RefusalError], None]
    finished: Callable[[Launch, Finished], None]
    gone: Callable[["RunningLaunch"], None]


class AddedCommand(NamedTuple):
    pid: int
    # Its exit code, which is 128 plus the number of a fatal signal.
    exited: asyncio.Future[int]


class RunningLaunch:
    """The agent's view of a launch. Its shim does the work."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        supervisor: Supervisor,
        launch: Launch,
        started: Spawned,
        start_time: Instant,
        callbacks: LaunchCallbacks,
    ) -> None:
        self.launch = launch
        self.order = launch.order
        self.parts = started.parts
        self.devices = launch.devices
        self.start_time = start_time
        self.finished = False
        # Whether its end has cut an added command short.
        self.is_ending = False
        self.pipe: CoordinatorPipe | None = None
        self._loop = loop
        self._supervisor = supervisor
        self._callbacks = callbacks
        self._start = started.start
        self._files = started.files
        self._outlets = started.outlets
        # Those of its shim, once that has been killed.
        self._buffers: tuple[int, ...] = ()
        # When SIGKILL is due after a stop, on the loop's clock.
        self._deadline: float | None = None
        # Both are None for a command that is over within moments.
        self.watch: Watch | None = None
        self._session: ProcessGroup | None = None
        self._killed_at_peak = 0
        self._numbers = itertools.count(MAIN + 1)
        self._starting: dict[int, asyncio.Future[AddedCommand | Refused]] = {}
        self._added: dict[int, asyncio.Future[int]] = {}
        self._shim = started.shim
        self._has_shim = True
        self._shim.listen(self._hear, self._lose_shim)
        if started.pipes is not None and launch.coordinator_config is not None:
            self.pipe = CoordinatorPipe(
                *started.pipes,
                launch.coordinator_config,
                self.order,
                callbacks.coordinator_reported,
            )

    @property
    def usage(self) -> LiveUsage | None:
        return self.watch.usage if self.watch else None

    def stop(self, *, graceful: bool = False) -> None:
        """End the command and its descendants, lingering or not. The callbacks come later, never from this call."""
        self._end(grace_seconds(self.launch.grace, graceful=graceful))

    def kill(self) -> None:
        """A stop without any grace."""
        self._end(0)

    def seconds_left(self) -> float:
        """Until SIGKILL; 0 if that is past, or not planned."""
        return max((self._deadline or 0) - self._loop.time(), 0)

    async def execute(self, arguments: Sequence[str], variables: Mapping[str, str], streams: Streams) -> AddedCommand:
        """Start a further command, as the launch's own was and within its limits. Raises RefusalError.

        It gets SIGHUP when the launch ends, and then ends with it. The streams stay the caller's to close.
        """
        environment = {**self._start.environment, **variables}
        start = self._start._replace(
            arguments=list(arguments), environment=environment, is_relayed=False, number=next(self._numbers)
        )
        answer = await self._add(start, streams) if self._has_shim else _too_late(start.number)
        if isinstance(answer, Refused):
            raise refusal_of(start, answer.error())
        return answer

    async def _add(self, start: Start, streams: Streams) -> AddedCommand | Refused:
        try:
            self._shim.send(start, streams)
        except OSError as error:
            raise refusal_of(start, error) from error
        self._starting[start.number] = self._loop.create_future()
        return await asyncio.shield(self._starting[start.number])

    def _end(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        if self._deadline is None or deadline < self._deadline:
            self._deadline = deadline
            if self._has_shim:
                self._shim.send(End(seconds))

    def _hear(self, message: Message) -> None:
        match message:
            case Ended():
                if message.unwritten:
                    self._callbacks.unwritten(self.order, self._files, message.unwritten)
                if message.is_gone:
                    self._release_shim(is_reusable=not message.retires)
                if not self.finished:
                    self._finish(message)
                if message.is_gone:
                    self._leave()
            case Started() if message.number == MAIN:
                self._session = self._supervisor.session(message.pid)
                limit = 0 if message.is_limited else self._start.memory_limit
                self.watch = Watch(message.shim, limit, self._exceed, earlier_cpu=message.earlier_cpu)
                self._supervisor.watcher.add(self.watch)
                self._callbacks.lasts(self.order)
            case Refused() if message.number == MAIN:
                self._release_shim(is_reusable=not message.retires)
                self._refuse(message.error())
            case Started():
                self._added[message.number] = self._loop.create_future()
                self._starting.pop(message.number).set_result(AddedCommand(message.pid, self._added[message.number]))
            case Refused():
                self._starting.pop(message.number).set_result(message)
            case Exited():
                self._note_exit(message)

    def _note_exit(self, exited: Exited) -> None:
        self.is_ending = exited.is_ending
        if not (future := self._added.pop(exited.number)).cancelled():
            future.set_result(_exit_code(exited.code))

    def _exceed(self, size: int) -> None:
        if self._deadline is None:
            self._killed_at_peak = size
        self._shim.send(Kill())

    def _refuse(self, error: OSError | ValueError) -> None:
        if self._deadline is not None:
            self._finish(None)
            self._leave()
        else:
            self._close_pipe()
            self._close_files()
            self._callbacks.refused(self, refusal_of(self._start, error))

    def _lose_shim(self, has_read_all: bool) -> None:
        """Somebody has killed it. The fork server has then killed the launch, unless that was killed too."""
        self._buffers = self._shim.take_buffers()
        self._release_shim(is_reusable=False)
        if self._session is None and not has_read_all and not self.finished:
            self._refuse(OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)))
            return

        def gone() -> None:
            unwritten, write_errno = self._salvage()
            if not self.finished:
                ended = Ended(_KILLED, self._deadline is not None, (now() - self.start_time,), is_gone=True)
                self._finish(ended._replace(unwritten=unwritten, write_errno=write_errno))
            self._leave()

        session, self._session = self._session, None
        if session is None:
            gone()
        else:
            tree = ProcessTree(self._loop, session, gone)
            tree.kill()
            tree.follow()

    def _salvage(self) -> tuple[tuple[bytes, ...], int]:
        """Copy the output that a killed shim has left. Returns what the files do not take, and the errno of that."""
        left = list(map(salvage, self._files, self._outlets, self._buffers))
        if not any(data for data, _ in left):
            return (), 0
        for file, (data, _) in zip(self._files, left, strict=True):
            if data and self._start.stash:
                stash.put(self._start.stash, file, data)
        unwritten, errors = zip(*left, strict=True)
        self._callbacks.unwritten(self.order, self._files, unwritten)
        return unwritten, max(errors)

    def _release_shim(self, *, is_reusable: bool) -> None:
        self._has_shim = False
        self._supervisor.shims.release(self._shim, is_reusable=is_reusable)
        if self.watch is not None:
            self._supervisor.watcher.remove(self.watch)
        while self._starting:
            number, answer = self._starting.popitem()
            answer.set_result(_too_late(number))
        for number in list(self._added):
            self._note_exit(Exited(number, _KILLED, is_ending=True))

    def _leave(self) -> None:
        self._close_files()
        if self._session is not None:
            self._session.release()
        self._callbacks.gone(self)

    def _finish(self, ended: Ended | None) -> None:
        """None for a launch that was stopped before it had a process."""
        self.finished = True
        tail = ""
        if ended is not None and (ended.code or ended.stopped or ended.write_errno):
            tail = quote(self._files[::-1] if self.launch.quotes_stdout else self._files[1:], ended.unwritten[::-1])
        self._close_pipe()
        end_time = max(now(), self.start_time)
        if ended is None:
            result = Finished(order=self.order, start_time=self.start_time, end_time=end_time, stopped=True)
        else:
            # A command that had exited by itself before the kill keeps its own result.
            peak = (ended.code and ended.out_of_memory_at) or (ended.stopped and self._killed_at_peak)
            stopped = ended.stopped and not self._killed_at_peak
            usage = Usage(*ended.usage)
            if (seen := max(peak, self.watch.peak if self.watch else 0)) > usage.peak_memory:
                usage = replace(usage, peak_memory=seen)
            failure = None
            if peak and not stopped:
                failure = memory_failure(self._start.memory_limit, usage.peak_memory)
            elif ended.write_errno and not stopped:
                failure = output_failure(ended.write_errno)
            result = Finished(
                order=self.order,
                start_time=self.start_time,
                end_time=end_time,
                failure=failure,
                exit_code=_exit_code(ended.code),
                signal=_signal_name(-ended.code) if ended.code < 0 else "",
                stopped=stopped,
                stderr_tail=tail,
                usage=usage,
                lingers=not ended.is_gone,
            )
        self._callbacks.finished(self.launch, result)

    def _close_files(self) -> None:
        for descriptor in self._files + self._outlets + self._buffers:
            os.close(descriptor)

    def _close_pipe(self) -> None:
        if self.pipe is not None:
            self.pipe.close()


def _too_late(number: int) -> Refused:
    return Refused(number, None, "the task has ended")


def _exit_code(code: int) -> int:
    return code if code >= 0 else 128 - code


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # Real-time signals have no names of their own.
        return f"signal {number}"


def quote(outputs: Sequence[int], unwritten: Sequence[bytes] = ()) -> str:
    """The end of the first of these files that is not empty, with what should have followed in it."""
    return next(filter(None, map(_tail, outputs, unwritten or itertools.repeat(b""))), "")


def _tail(descriptor: int, unwritten: bytes) -> str:
    try:
        start = max(os.fstat(descriptor).st_size + len(unwritten) - _READ_BYTES, 0)
        data = (os.pread(descriptor, _READ_BYTES, start) + unwritten)[-_READ_BYTES:]
    except OSError:
        return ""
    shown = as_shown(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    # Either cut may fall inside a character.
    is_cut = start or len(shown) > _TAIL_BYTES
    return (shown[-_TAIL_BYTES:].lstrip(_UTF8_CONTINUATIONS) if is_cut else shown).decode(errors="replace")
