"""Opens the database for writing: checks that the file is ours and sound, then brings its schema up to date."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from batchyard.store.inspection import check_files, connect_read_only, inspect, naming_faults
from batchyard.store.schema import APPLICATION_ID, MIGRATIONS

IN_MEMORY = Path(":memory:")

# A commit writes whole pages, and most commits change one small row in each of several tables.
_PAGE_BYTES = 1024
# A burst of writes grows the log, and this gives the space back.
_LOG_BYTES_KEPT = 16 * 1024 * 1024


def open_for_writing(path: Path) -> sqlite3.Connection:
    with naming_faults(path):
        if path == IN_MEMORY:
            return _connect(path, version=0)
        check_files(path)
        # Tasks' settings may hold secrets. SQLite gives its other files the mode of this one.
        if not path.exists():
            path.touch(mode=0o600)
        return _connect(path, inspect(path))


def close_untouched(connection: sqlite3.Connection, path: Path) -> None:
    """The last connection to close folds the log into the file, unless it is read-only."""
    with suppress(sqlite3.Error), closing(connect_read_only(path)) as last, closing(connection):
        last.execute("PRAGMA user_version")


def _connect(path: Path, version: int) -> sqlite3.Connection:
    # The service may commit on a thread of its own, and never uses the connection from two threads at once.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        if version == 0:
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            # A crash in the switch to WAL must leave no rollback journal, which a read-only inspection cannot undo.
            connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        # A deleted job's secrets must not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}"
            connection.executescript(f"BEGIN IMMEDIATE; {script}; {stamp}; COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection
