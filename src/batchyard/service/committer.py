"""Decides on which thread a commit runs."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from batchyard.model.replies.events import Change
from batchyard.store.database import Database

QUICK_SECONDS = 0.005


class Committer:
    """While commits are quick they run on the event loop: the trip to a thread would cost as much as they do.

    After a slow one, the next runs on a thread, so that a slow or busy disk does not hold up reads.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="batchyard-commit")
        self.last_took = 0.0

    async def commit(self) -> list[Change]:
        if self.last_took < QUICK_SECONDS:
            return self._timed_commit()
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._timed_commit)

    def close(self) -> None:
        self._thread.shutdown()

    def _timed_commit(self) -> list[Change]:
        start = time.monotonic()
        try:
            return self._database.commit()
        finally:
            self.last_took = time.monotonic() - start
