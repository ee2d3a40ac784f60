"""Reads what has been committed, on connections of its own, from any thread."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import DecodeError

from batchyard.store.errors import DamageError, store_error
from batchyard.store.queries import filters
from batchyard.store.queries.view import View


class Reader:
    def __init__(self, path: Path) -> None:
        self._uri = f"{path.absolute().as_uri()}?mode=rw"
        self._lock = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        self._closed = False
        # Called from whichever thread meets the damage.
        self.on_damage: Callable[[DamageError], object] = lambda _: None

    @contextmanager
    def view(self) -> Iterator[View]:
        """An open view stops the write-ahead log from being reused, so never wait for anything inside one.

        Raises StoreError.
        """
        try:
            connection = self._borrow()
            try:
                connection.execute("BEGIN")
                yield View(connection)
            finally:
                connection.rollback()
                self._give_back(connection)
        except (sqlite3.Error, DecodeError) as fault:
            if isinstance(error := store_error(fault), DamageError):
                self.on_damage(error)
            raise error from fault

    def close(self) -> None:
        """A view that is open in another thread keeps its connection until it ends."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def _borrow(self) -> sqlite3.Connection:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        connection = sqlite3.connect(self._uri, uri=True, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA query_only = ON")
        filters.add_functions(connection)
        return connection

    def _give_back(self, connection: sqlite3.Connection) -> None:
        with self._lock:
            if self._closed:
                connection.close()
            else:
                self._idle.append(connection)
