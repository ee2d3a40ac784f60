"""Counts a database's commits twice: inside it, and in a small file beside it.

To SQLite, a write-ahead log that was removed or cut short looks like an earlier crash. The file tells them apart.
It is written after each commit's sync and is never synced itself, so it can be behind the database but not ahead.
"""

import os
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path

_NUMBER_BYTES = 8
_SCHEMA = """
    BEGIN IMMEDIATE;
    CREATE TABLE commits (number INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);
    COMMIT;
"""


class CommitCounter:
    """Commits for a database's one writer, once `check_files` has passed. With no path, it keeps no file."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None) -> None:
        self._connection = connection
        self._path = path
        if not _has_table(connection):
            # Any count that is there belongs to a database that was moved away.
            if path:
                count_file(path).unlink(missing_ok=True)
            connection.executescript(_SCHEMA)
        self._number = commits_held(connection)
        self._changes = connection.total_changes
        self._file = os.open(count_file(path), os.O_WRONLY | os.O_CREAT, 0o600) if path else None

    def commit(self) -> None:
        # A transaction that changed nothing costs no sync, and must not get one from us.
        if self._connection.total_changes == self._changes:
            self._connection.execute("COMMIT")
            return
        self._connection.execute("UPDATE commits SET number = number + 1")
        self._connection.execute("COMMIT")
        self._number += 1
        self._changes = self._connection.total_changes
        if self._file is not None:
            # The commit stands, also if the disk is full.
            with suppress(OSError):
                os.pwrite(self._file, _with_checksum(self._number.to_bytes(_NUMBER_BYTES)), 0)

    def close(self) -> None:
        """Call after closing the connection. If that folded the log into the database, there is no log to lose."""
        if self._file is None or self._path is None:
            return
        os.close(self._file)
        self._file = None
        with suppress(OSError):
            if not log_file(self._path).exists():
                count_file(self._path).unlink()


def commits_made(path: Path) -> int:
    """At least so many were made. A power cut may leave the file empty or torn, and then it says nothing."""
    try:
        content = count_file(path).read_bytes()
    except FileNotFoundError:
        return 0
    number = content[:_NUMBER_BYTES]
    return int.from_bytes(number) if content == _with_checksum(number) else 0


def commits_held(connection: sqlite3.Connection) -> int:
    rows = connection.execute("SELECT number FROM commits").fetchall() if _has_table(connection) else []
    return rows[0][0] if rows else 0


def log_file(path: Path) -> Path:
    """SQLite follows links before it names the log."""
    return Path(f"{os.path.realpath(path)}-wal")


def count_file(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}-commits")


def _has_table(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'commits'").fetchall())


def _with_checksum(number: bytes) -> bytes:
    return number + zlib.crc32(number).to_bytes(4)
