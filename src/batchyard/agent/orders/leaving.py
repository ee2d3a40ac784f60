"""The agent's part in a stop of `batchyard join`.

The server does the stopping, since only it can give notice to a gang's members elsewhere, and have directories stored.
If it does not answer, the agent shuts down by itself, which still gives the tasks here their grace.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from batchyard.model.protocol.messages import Vacating

_SECONDS_FOR_SERVER = 10
_TOUCH_SECONDS = 0.25


class Leaving:
    def __init__(self, mark: Path, shut_down: Callable[[], None], *, is_idle: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._mark = mark
        self._shut_down = shut_down
        self._is_done = is_idle
        self._heard_at = self._loop.time()
        self._look()

    def hear(self, vacating: Vacating) -> None:
        self._heard_at, self._is_done = self._loop.time(), vacating.is_done

    def _look(self) -> None:
        if self._loop.time() > self._heard_at + _SECONDS_FOR_SERVER:
            self._shut_down()
        with suppress(OSError):
            if self._is_done:
                self._mark.unlink()
            else:
                os.utime(self._mark)
                self._loop.call_later(_TOUCH_SECONDS, self._look)
