"""One launch, from its spawn until the last of its descendants is gone."""

import asyncio
import os
from collections.abc import Callable, Sequence

from batchyard.agent.clock import now
from batchyard.agent.launch.coordinator_pipe import CoordinatorPipe
from batchyard.agent.launch.launcher import Spawned
from batchyard.agent.process.metering import MeteredProcess
from batchyard.agent.process.tree import ProcessTree, grace_seconds
from batchyard.host.exits import ExitWatch
from batchyard.model.protocol.messages import ErrorReported, Finished, Launch
from batchyard.model.times import Instant

_TAIL_BYTES = 2048
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))


class RunningLaunch:
    """Calls `on_finished` and then `on_gone`, each once. Time passes between them only while processes linger."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        launch: Launch,
        started: Spawned,
        start_time: Instant,
        on_error_reported: Callable[[ErrorReported], None],
        on_finished: Callable[[Launch, Finished], None],
        on_gone: Callable[["RunningLaunch"], None],
    ) -> None:
        self.order = launch.order
        self.parts = started.parts
        self.start_time = start_time
        self.finished = False
        self.pipe: CoordinatorPipe | None = None
        self._loop = loop
        self._launch = launch
        self._may_linger = launch.may_linger
        self._process = MeteredProcess(started.pid)
        self._exit_code: int | None = None
        self._quotable = [started.stderr] if started.stdout is None else [started.stderr, started.stdout]
        self._on_finished = on_finished
        self._on_gone = on_gone
        self._stopped = False
        self._gone = False
        # The tree cannot reach a command that has moved itself to another cgroup.
        self._tree = ProcessTree(loop, started.process_group, self._emptied, on_kill=self._process.kill)
        ExitWatch(loop, self._process.pid, self._exited)
        if started.pipes is not None and launch.coordinator_config is not None:
            self.pipe = CoordinatorPipe(
                *started.pipes,
                launch.coordinator_config,
                lambda said: on_error_reported(ErrorReported(order=self.order, error_report=said)),
            )

    def stop(self, *, graceful: bool = False) -> None:
        """End the command and its descendants, lingering or not. The callbacks come later, never from this call."""
        self._may_linger = False
        if not self._process.has_exited():
            self._stopped = True
        self._tree.end(grace_seconds(self._launch.grace, graceful=graceful))

    def kill(self) -> None:
        """A stop without any grace."""
        self.stop()
        self._tree.end(0)

    def seconds_left(self) -> float:
        """Until SIGKILL; 0 if that is past, or not planned."""
        return max((self._tree.deadline or 0) - self._loop.time(), 0)

    def _exited(self) -> None:
        self._exit_code = self._process.reap()
        self._tree.follow()
        if self._gone:
            return
        if self._may_linger:
            self._finish()
        elif self._tree.deadline is None:
            self._tree.end()

    def _emptied(self) -> None:
        self._gone = True
        if not self.finished:
            self._finish()
        self._on_gone(self)

    def _finish(self) -> None:
        self.finished = True
        tail = quote(self._quotable) if self._exit_code or self._stopped else ""
        for descriptor in self._quotable:
            os.close(descriptor)
        if self.pipe is not None:
            self.pipe.close()
        self._on_finished(
            self._launch,
            Finished(
                order=self.order,
                start_time=self.start_time,
                end_time=max(now(), self.start_time),
                exit_code=self._exit_code,
                signal=self._process.signal,
                stopped=self._stopped,
                stderr_tail=tail,
                usage=self._process.usage,
            ),
        )


def quote(outputs: Sequence[int]) -> str:
    """The end of the first of these files that is not empty."""
    return next(filter(None, map(_tail, outputs)), "")


def _tail(descriptor: int) -> str:
    try:
        start = max(os.fstat(descriptor).st_size - _TAIL_BYTES, 0)
        data = os.pread(descriptor, _TAIL_BYTES, start)
    except OSError:
        return ""
    # The cut may fall inside a character.
    return (data.lstrip(_UTF8_CONTINUATIONS) if start else data).decode(errors="replace")
