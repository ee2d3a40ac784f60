"""Follows a set of processes until the last is gone, and ends them on request."""

import asyncio
import signal
from collections.abc import Callable

from batchyard.agent.pressure import RETRY_SECONDS, is_exhaustion, suppress_exhaustion
from batchyard.agent.process.groups import ProcessGroup
from batchyard.host import linux
from batchyard.host.exits import ExitWatch
from batchyard.model.protocol.messages import GRACE_SECONDS
from batchyard.model.times import SECOND, Ticks

_KILL_AGAIN_SECONDS = 0.5


def grace_seconds(grace: Ticks | None, *, graceful: bool) -> float:
    """From SIGTERM to SIGKILL. A stop that is not graceful can shorten a launch's grace, but never lengthen it."""
    if grace is None:
        return GRACE_SECONDS
    return grace / SECOND if graceful else min(grace / SECOND, GRACE_SECONDS)


class ProcessTree:
    """Sleeps on one member at a time, and looks again when that one exits."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        process_group: ProcessGroup,
        on_empty: Callable[[], object],
        on_kill: Callable[[], object] | None = None,
    ) -> None:
        # When SIGKILL is due, on the loop's clock.
        self.deadline: float | None = None
        self._loop = loop
        self._process_group = process_group
        self._on_empty = on_empty
        self._on_kill = on_kill
        self._following = False
        self._killing = False
        self._watch: ExitWatch | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._retry: asyncio.TimerHandle | None = None

    def follow(self) -> None:
        """Call `on_empty` once no process is left, which may be at once."""
        self._following = True
        if self._watch is not None:
            self._watch.cancel()
        if self._retry is not None:
            self._retry.cancel()
        try:
            if self._watch_a_member():
                return
        except OSError as error:
            if not is_exhaustion(error):
                raise
            self._retry = self._loop.call_later(RETRY_SECONDS, self.follow)
            return
        if self._timer is not None:
            self._timer.cancel()
        self._process_group.release()
        self._on_empty()

    def _watch_a_member(self) -> bool:
        while members := self._process_group.members():
            if self._killing:
                self._process_group.kill()
            try:
                self._watch = ExitWatch(self._loop, members[0], self.follow)
                return True
            except ProcessLookupError:
                continue
        return False

    def end(self, seconds: float = GRACE_SECONDS) -> None:
        """SIGTERM now, and SIGKILL after the grace. A further call can only bring SIGKILL forward."""
        deadline = self._loop.time() + seconds
        if self.deadline is not None and self.deadline <= deadline:
            return
        if self._timer is None:
            # If this fails, SIGKILL still follows, and is tried until it works.
            with suppress_exhaustion():
                members = self._process_group.members()
                linux.signal_all(members, signal.SIGTERM)
                # A suspended process acts on SIGTERM only when it runs again.
                linux.signal_all(members, signal.SIGCONT)
        else:
            self._timer.cancel()
        self.deadline = deadline
        self._timer = self._loop.call_later(seconds, self._kill)

    def kill(self) -> None:
        """SIGKILL now."""
        if self._timer is not None:
            self._timer.cancel()
        self.deadline = self._loop.time()
        self._kill()

    def _kill(self) -> None:
        self._killing = True
        if self._on_kill is not None:
            self._on_kill()
        # The watched member may leave a session instead of exiting, so its exit alone cannot be relied on.
        self._timer = self._loop.call_later(_KILL_AGAIN_SECONDS, self._kill)
        if self._following:
            self.follow()
        else:
            with suppress_exhaustion():
                self._process_group.kill()
