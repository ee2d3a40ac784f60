"""The server's log: a line for each change that matters, in a form that users' text cannot forge."""

import asyncio
import logging
import time

from batchyard.model.records import NodeState
from batchyard.model.replies.events import Change, EventKind

# The manual gives this name to programs that embed a server.
log = logging.getLogger("batchyard.service.narration")
# A server inside another program stays quiet, whatever that program asks of its own logs.
if log.level == logging.NOTSET:
    log.setLevel(logging.WARNING)

_FAILURES_PER_WINDOW = 10
_WINDOW_SECONDS = 10.0
_IN_SERVICE = frozenset({NodeState.IDLE, NodeState.RUNNING})
_IN_WORDS: dict[str, str] = {
    NodeState.CREATING: "being created",
    NodeState.WAITING_FOR_START_TASK: "waiting for its start task",
    NodeState.START_TASK_FAILED: "out of service, as its start task failed",
    NodeState.LEAVING_POOL: "leaving the pool",
}


def log_to_stderr(level: str) -> None:
    """Other libraries keep to warnings, as their finer lines may quote credentials."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    number = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING))
    logging.getLogger("batchyard").setLevel(number)
    log.setLevel(number)


class LineFormatter(logging.Formatter):
    """Only the first line of an entry starts at the margin, and no character can command a terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s.%(msecs)03dZ %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%S")
        self.converter = time.gmtime

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(_spell_out, super().format(record).split("\n")))


def _spell_out(line: str) -> str:
    return line if line.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


class ChangeLogger:
    def __init__(self, window_seconds: float = _WINDOW_SECONDS) -> None:
        self._window_seconds = window_seconds
        self._window: asyncio.TimerHandle | None = None
        self._failures = 0
        # A node goes between idle and running with every task, which is not worth a line.
        self._in_service: set[str] = set()

    def log_changes(self, changes: list[Change]) -> None:
        if not log.isEnabledFor(logging.INFO):
            return
        for change in changes:
            if change.kind is EventKind.TASK:
                if change.result == "failure":
                    self._log_failure(change)
            elif change.kind is EventKind.NODE:
                self._log_node(change)
            else:
                log.info("%s %s is %s.", change.kind.title(), change.id, change.state)

    def flush(self) -> None:
        """End the window in which failures are counted."""
        if self._window is not None:
            self._window.cancel()
        if (unlogged := self._failures - _FAILURES_PER_WINDOW) > 0:
            log.info("%d more %s failed.", unlogged, "task" if unlogged == 1 else "tasks")
        self._window, self._failures = None, 0

    def _log_failure(self, change: Change) -> None:
        if self._window is None:
            self._window = asyncio.get_running_loop().call_later(self._window_seconds, self.flush)
        self._failures += 1
        if self._failures <= _FAILURES_PER_WINDOW:
            place = f" on {change.node_id}" if change.node_id else ""
            how = f" with exit code {change.exit_code}" if change.exit_code else ""
            log.info("Task %s of job %s failed%s%s.", change.id, change.owner, place, how)

    def _log_node(self, change: Change) -> None:
        if change.state not in _IN_SERVICE:
            self._in_service.discard(change.id)
            log.info("Node %s of pool %s is %s.", change.id, change.owner, _IN_WORDS.get(change.state, change.state))
        elif change.id not in self._in_service:
            self._in_service.add(change.id)
            log.info("Node %s of pool %s is in service.", change.id, change.owner)
