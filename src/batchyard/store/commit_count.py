"""Counts a database's commits twice: inside it, and in a small file beside it.

To SQLite, a write-ahead log that was removed or cut short looks like an earlier crash. The file tells them apart.
It is written after each commit's sync and is never synced itself, so it can be behind the database but not ahead.

The file may be lost with the log, or be stale after a power cut. So the database's own file also says that it is in
use, by a table that is there from a writer's first commit until it closes. All that time there must be a log.
"""

import os
import sqlite3
import time
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from batchyard.host.linux import kernel_boot, uptime

_NUMBER_BYTES = 8
_CHECKSUM_BYTES = 4
_SCHEMA = """
    BEGIN IMMEDIATE;
    CREATE TABLE commits (number INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);
    COMMIT;
"""


class Count(NamedTuple):
    """At least so many commits were made. It is exact unless the machine has restarted since."""

    number: int = 0
    is_exact: bool = False


class CommitCounter:
    """Commits for a database's one writer, once `check_files` has passed. With no path, it keeps no file."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self._connection = connection
        self._path = path
        if not _has_table(connection, "commits"):
            # Any count that is there belongs to a database that was moved away.
            if path:
                count_file(path).unlink(missing_ok=True)
            connection.executescript(_SCHEMA)
        self._number = commits_held(connection)
        self._changes = connection.total_changes
        self._file = os.open(count_file(path), os.O_WRONLY | os.O_CREAT, 0o600) if path else None
        self._boot = kernel_boot().encode()
        self._is_marked = path is None
        self._stays_marked = False

    def commit(self) -> None:
        # A transaction that changed nothing costs no sync, and must not get one from us.
        if self._connection.total_changes == self._changes:
            self._connection.execute("COMMIT")
            return
        if not self._is_marked:
            self._connection.execute("CREATE TABLE IF NOT EXISTS in_use (nothing_else)")
        self._connection.execute("UPDATE commits SET number = number + 1")
        self._connection.execute("COMMIT")
        self._number += 1
        self._changes = self._connection.total_changes
        if self._file is not None:
            # The commit stands, also if the disk is full.
            with suppress(OSError):
                os.pwrite(self._file, _with_checksum(self._number.to_bytes(_NUMBER_BYTES) + self._boot), 0)
        # The mark must not be in the log alone.
        self._is_marked = self._is_marked or empty_log(self._connection, 0)

    def finish(self) -> None:
        """Call before closing a sound connection."""
        try:
            self._connection.rollback()
            unmark(self._connection)
        except sqlite3.Error:
            self._stays_marked = True

    def close(self) -> None:
        """Call after closing the connection. If that folded the log into the database, there is no log to lose."""
        if self._file is None or self._path is None:
            return
        os.close(self._file)
        self._file = None
        with suppress(OSError):
            if not log_file(self._path).exists():
                if self._stays_marked:
                    log_file(self._path).touch(0o600)
                count_file(self._path).unlink()


def empty_log(connection: sqlite3.Connection, milliseconds_for_readers: int = 20) -> bool:
    """The log keeps earlier versions of pages. Returns False if a reader or a fault is in the way."""
    with suppress(sqlite3.Error):
        (usual,) = connection.execute("PRAGMA busy_timeout").fetchone()
        connection.execute(f"PRAGMA busy_timeout = {milliseconds_for_readers}")
        try:
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        finally:
            connection.execute(f"PRAGMA busy_timeout = {usual}")
    return False


def unmark(connection: sqlite3.Connection) -> None:
    """For a database that will be whole without a log."""
    connection.execute("DROP TABLE IF EXISTS main.in_use")


def is_marked(path: Path) -> bool:
    """Whether the database's own file says that it is in use. This makes no log, as any other connection would."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
        return _has_table(connection, "in_use")


def was_written_by_another(path: Path) -> bool:
    """Whether the database's own file has changed since the machine started, though nothing was counted since.

    That is the trace of a program which opened it after a power cut, and folded the log in as it closed.
    """
    with suppress(FileNotFoundError):
        return count_file(path).stat().st_mtime < time.time() - uptime() < path.stat().st_mtime
    return False


def commits_made(path: Path) -> Count:
    """A power cut may leave the file empty or torn, and then it says nothing."""
    try:
        content = count_file(path).read_bytes()
    except FileNotFoundError:
        return Count()
    if content != _with_checksum(body := content[:-_CHECKSUM_BYTES]):
        return Count()
    return Count(int.from_bytes(body[:_NUMBER_BYTES]), body[_NUMBER_BYTES:] == kernel_boot().encode())


def commits_held(connection: sqlite3.Connection) -> int:
    rows = connection.execute("SELECT number FROM commits").fetchall() if _has_table(connection, "commits") else []
    return rows[0][0] if rows else 0


def log_file(path: Path) -> Path:
    """SQLite follows links before it names the log."""
    return Path(f"{os.path.realpath(path)}-wal")


def count_file(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}-commits")


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def _with_checksum(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
