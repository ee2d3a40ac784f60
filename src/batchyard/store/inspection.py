"""Checks that a file is our database and is sound, without writing to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from batchyard.store.commit_count import (
    commits_held,
    commits_made,
    count_file,
    is_marked,
    log_file,
    was_written_by_another,
)
from batchyard.store.errors import DamageError, StoreError, is_damage
from batchyard.store.schema import APPLICATION_ID, MIGRATIONS

# A full check reads every page. Up to this size, that is a small part of a start.
CHECKED_IN_FULL_BYTES = 16 * 1024 * 1024
# These grow with the work that is done. A start reads all of the others anyway.
_HISTORY = frozenset(
    {"jobs", "job_secrets", "job_texts", "visits", "successors", "totals"}
    | {"tasks", "task_specs", "tries", "satisfied", "events", "stays"}
)
# An older SQLite takes a table's name for no argument, and would check the whole file for each.
CAN_CHECK_ONE_TABLE = sqlite3.sqlite_version_info >= (3, 33)
_HEADER_BYTES = 100
_LOG_HEADER_BYTES = 32
# For checksums in either byte order.
_LOG_MARKS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as fault:
        if is_damage(fault):
            raise DamageError(f"{path} is damaged: {fault}") from fault
        raise StoreError(f"{path} cannot be opened: {fault}") from fault


def check_files(path: Path) -> None:
    """Call first. SQLite would take these faults for a fresh start or a crash, and discard the log."""
    log = log_file(path)
    if 0 < (size := _size(path)) < _HEADER_BYTES or (not size and _size(log)):
        raise DamageError(f"{path} is damaged: it is {'cut short' if path.exists() else 'missing'}")
    # SQLite syncs this header before it writes anything behind it, so no crash can leave a false one.
    with suppress(FileNotFoundError), log.open("rb") as file:
        start = file.read(_LOG_HEADER_BYTES + 1)
        if len(start) > _LOG_HEADER_BYTES and not start.startswith(_LOG_MARKS):
            raise DamageError(f"{log}, which holds the latest changes, is damaged")
    if size:
        _check_commits(path)


def connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def inspect(path: Path) -> int:
    """The file's schema version. Unless a migration is due, the cost does not grow with the tasks that are stored."""
    with naming_faults(path), closing(connect_read_only(path)) as connection:
        version = version_of(connection, path)
        (size,) = connection.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()
        if size <= CHECKED_IN_FULL_BYTES or version < len(MIGRATIONS) or not CAN_CHECK_ONE_TABLE:
            check(connection, path, "quick_check(1)")
            return version
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table in _HISTORY:
                # New rows go at the end, so that is the path which the first write would take.
                connection.execute(f"SELECT * FROM {table} ORDER BY 1 DESC LIMIT 1").fetchall()
            else:
                check(connection, path, f'quick_check("{table}")')
        return version


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    """This checks the header, the file's length and the schema."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError(f"{path} is not a Batchyard database")
    if version > len(MIGRATIONS):
        versions = f"its schema is version {version}, and this release knows up to {len(MIGRATIONS)}"
        raise StoreError(f"{path} was written by a newer Batchyard: {versions}")
    if tables and version < 1:
        raise DamageError(f"{path} is damaged: its schema has no version")
    # SQLite fills a last page up with zeros. While there is a log, that page may be on its way from there.
    if _size(path) % connection.execute("PRAGMA page_size").fetchone()[0] and not _size(log_file(path)):
        raise DamageError(f"{path} is damaged: it is cut short")
    return version


def check(connection: sqlite3.Connection, path: Path, pragma: str) -> None:
    with closing(connection.execute(f"PRAGMA {pragma}")) as findings:
        (verdict,) = findings.fetchone()
    if verdict != "ok":
        raise DamageError(f"{path} is damaged: {verdict.splitlines()[-1]}")


def _check_commits(path: Path) -> None:
    # The count is read first, as a server may be committing.
    (made, is_exact), log = commits_made(path), log_file(path)
    # Another program may have folded the log in. An exact count tells that from a loss by itself.
    if not (is_exact or log.exists() or was_written_by_another(path)) and is_marked(path):
        raise DamageError(
            f"{path} was not closed, so its latest changes were in {log.name}, which is missing. Put that file back "
            f"if you can. To accept the loss, create {log} as an empty file. Nothing is lost if the sqlite3 shell "
            "removed it, or made this copy"
        )
    if not made:
        return
    with closing(connect_read_only(path)) as connection:
        held = commits_held(connection)
    if held < made:
        raise DamageError(
            f"{path} holds only {held} of its {made} commits, because {log.name} was removed, cut short "
            f"or damaged. Put that file back if you can. To accept the loss, delete {count_file(path)}"
        )


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
