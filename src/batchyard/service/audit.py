"""Logs who did what, once there is more than one user."""

import asyncio
from collections import Counter

from batchyard.model.callers import Caller
from batchyard.model.errors import shorten
from batchyard.model.identity import TransferGrant
from batchyard.service.server_log import log
from batchyard.service.users import Users

_WINDOW_SECONDS = 60.0
_FORBIDDEN = 403


class AuditLog:
    """A sweep sends the same request thousands of times, so repeats within a window are only counted."""

    def __init__(self, users: Users) -> None:
        self._users = users
        self._seen: Counter[str] = Counter()
        self._window: asyncio.TimerHandle | None = None

    def note(self, caller: Caller, method: str, path: str, status: int) -> None:
        """Changes are logged, and so is whatever was forbidden. `path` must have no query, which may hold a SAS."""
        is_change = method not in ("GET", "HEAD") and status < 400
        if not (self._users.is_team and (is_change or status == _FORBIDDEN)):
            return
        # What agents store for tasks is nobody's decision.
        if is_change and TransferGrant.read(caller.scope or ""):
            return
        who = caller.user.name + (f" (token {caller.scope})" if caller.scope else "")
        line = f"{who} {'did' if is_change else 'was refused'} {method} {shorten(path)}"
        if self._window is None:
            self._window = asyncio.get_running_loop().call_later(_WINDOW_SECONDS, self.flush)
        self._seen[line] += 1
        if self._seen[line] == 1:
            log.info("%s", line)

    def flush(self) -> None:
        if self._window is not None:
            self._window.cancel()
        for line, count in self._seen.items():
            if count > 1:
                log.info("%s %d more %s", line, count - 1, "time" if count == 2 else "times")
        self._window, self._seen = None, Counter()
