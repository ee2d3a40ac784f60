"""Removes the rows of deleted jobs in the gaps between other work."""

import time

from batchyard.store.database import Database

# A chunk takes about a millisecond. In the rest that follows, requests and reports go through without meeting one.
_CHUNK = 100
_REST_SECONDS = 0.004


class Purger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rests_until = 0.0
        self.is_due = False

    def look(self) -> None:
        self.is_due = self._database.needs_purge()

    def work(self) -> None:
        if self.is_due and not self.seconds_left:
            self._database.purge(_CHUNK)
            self._rests_until = time.monotonic() + _REST_SECONDS

    @property
    def seconds_left(self) -> float:
        return max(self._rests_until - time.monotonic(), 0.0)
