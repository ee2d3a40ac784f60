"""The database of standard output and error. It is a file of its own, so no flood holds up the scheduler's commits.

A *log* is what one process wrote in one try. An *entry* is a chunk of one of its streams, or a mark. Entries are
numbered as they arrive, which gives a follower its position.
"""

import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from pathlib import Path

import msgspec

from batchyard.model.protocol.log_shipping import CAP, Cap, Chunk, LogUpdate, Receipt
from batchyard.store.commit_count import CommitCounter, unmark
from batchyard.store.errors import StoreError, store_error
from batchyard.store.inspection import check_files, connect_read_only, naming_faults

_APPLICATION_ID = 0x4259524C  # "BYRL"
_VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    -- `launch` is the order that wrote last, on `machine`. Its offsets count from the two bases.
    CREATE TABLE logs (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        job INTEGER NOT NULL,
        task INTEGER NOT NULL,
        number INTEGER NOT NULL,
        part TEXT NOT NULL,
        node TEXT NOT NULL,
        machine TEXT NOT NULL,
        launch INTEGER NOT NULL,
        stdout_base INTEGER NOT NULL DEFAULT 0,
        stderr_base INTEGER NOT NULL DEFAULT 0,
        stdout_size INTEGER NOT NULL DEFAULT 0,
        stderr_size INTEGER NOT NULL DEFAULT 0,
        ended INTEGER NOT NULL,
        UNIQUE (job, task, number, part)
    );
    CREATE TABLE entries (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        job INTEGER NOT NULL,
        log INTEGER NOT NULL,
        kind INTEGER NOT NULL,
        start INTEGER NOT NULL DEFAULT 0,
        afresh INTEGER NOT NULL DEFAULT 0,
        data BLOB NOT NULL DEFAULT x''
    );
    CREATE INDEX entries_by_job ON entries (job);
    CREATE INDEX entries_by_log ON entries (log, kind, start);
    -- What a log's process used over time. A short one has no row.
    CREATE TABLE histories (log INTEGER PRIMARY KEY, intervals BLOB NOT NULL);
    CREATE TRIGGER history_goes_with_log AFTER DELETE ON logs BEGIN DELETE FROM histories WHERE log = old.key; END;
    -- A task's tries up to this number are not wanted, even if they have yet to arrive.
    CREATE TABLE discards (job INTEGER, task INTEGER, number INTEGER NOT NULL, PRIMARY KEY (job, task)) WITHOUT ROWID;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_WAL_BYTES_KEPT = 8 * 1024 * 1024
_ROWS_PER_DISCARD = 500
_PAGES_PER_COPY = 4096
_FIND = """SELECT key, launch, stdout_base, stderr_base, stdout_size, stderr_size, ended FROM logs
           WHERE job = ? AND task = ? AND number = ? AND part = ?"""

# Preparation and release are numbered by their orders' keys. No machine has a discarded log for the copy.
_DROP_UNKNOWN = """
    BEGIN;
    DELETE FROM logs WHERE number > coalesce(CASE task
        WHEN 0 THEN (SELECT json_extract(record, '$.last_key') FROM scheduler.counters)
        ELSE (SELECT json_extract(record, '$.tries') FROM scheduler.tasks WHERE key = logs.task)
    END, 0);
    DELETE FROM entries WHERE log NOT IN (SELECT key FROM logs);
    DELETE FROM main.discards;
    COMMIT;
"""


class EntryKind(IntEnum):
    # Only for a try after the first.
    BEGIN = 0
    STDOUT = 1
    STDERR = 2
    # Only for a log that is not empty.
    END = 3


class LogStore:
    """The one writer. It is for one thread at a time, and its methods raise StoreError.

    No output is taken that would leave less than `reserve` bytes free, which the scheduler's database needs more.
    """

    def __init__(self, path: Path, *, reserve: int = 0, cap: Cap = CAP) -> None:
        self.path = path
        self._reserve = reserve
        self.cap = cap
        with naming_faults(path):
            check_files(path)
            if not path.exists():
                path.touch(mode=0o600)
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._set_up()
                self._counter = CommitCounter(self._connection, path)
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        self._counter.finish()
        self._connection.close()
        self._counter.close()

    def append(self, machine: str, updates: Sequence[LogUpdate], jobs: Collection[int]) -> list[Receipt]:
        """Store a batch with one sync. `jobs` are those that still exist. What is stored already is passed over."""
        size = sum(len(chunk.data) for update in updates for chunk in update.chunks)
        with self._transaction():
            if size and not self._has_room(size):
                raise StoreError("its disk is nearly full")
            return [
                Receipt(update.order, None) if update.name.job not in jobs else self._append(machine, update)
                for update in updates
            ]

    def fill_gap(self, job: int, log: int, chunk: Chunk, gap: int) -> None:
        """Keep a part of a long stream's middle, of which `gap` bytes are missing.

        It is stored under the job's negated key, where followers do not come upon it as if it were new.
        """
        with self._transaction():
            # It must leave as much room again for the logs that are yet to come.
            if shutil.disk_usage(self.path).free - self._reserve < 2 * gap:
                raise StoreError(f"its disk has too little room for {gap:,} bytes")
            self._connection.execute(
                "INSERT INTO entries (job, log, kind, start, data) SELECT ?, key, ?, ?, ? FROM logs WHERE key = ?",
                (-job, chunk.stream, chunk.offset, chunk.data, log),
            )

    def discard_some(self, job: int, tasks: Mapping[int, int] | None) -> bool:
        """Remove a job's logs, or its tasks' up to a try. Returns False if it has to be called again for the rest."""
        with self._transaction():
            if tasks is None:
                done = all(self._delete(table, "job IN (?, ?)", job, -job) for table in ("entries", "logs"))
                self._connection.execute("DELETE FROM discards WHERE job = ?", (job,))
            else:
                done = all(self._discard_tries(job, task, number) for task, number in tasks.items())
        if done and tasks is None:
            # Only this gives the space back. If a reader is in its way, a later commit does it.
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return done

    def _set_up(self) -> None:
        execute = self._connection.execute
        stamp = execute("PRAGMA application_id").fetchone()[0], execute("PRAGMA user_version").fetchone()[0]
        is_new = not execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if not is_new and stamp != (_APPLICATION_ID, _VERSION):
            raise StoreError(f"{self.path} is not a database of logs that this release can read")
        if is_new:
            execute("PRAGMA auto_vacuum = FULL")
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        # Pages that fall free are cut off the file, so there is no need to overwrite them first.
        execute("PRAGMA secure_delete = FAST")
        execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        if is_new:
            self._connection.executescript(_SCHEMA)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield
                self._counter.commit()
        except (sqlite3.Error, OSError) as fault:
            raise store_error(fault) from fault

    def _has_room(self, size: int) -> bool:
        return not self._reserve or shutil.disk_usage(self.path).free - size >= self._reserve

    def _append(self, machine: str, update: LogUpdate) -> Receipt:
        execute, name = self._connection.execute, update.name
        row = execute(_FIND, (name.job, name.task, name.number, name.part)).fetchone() or self._begin(machine, update)
        if row is None or update.order < row[1]:
            return Receipt(update.order, None)
        key, launch, bases, sizes, had_ended = row[0], row[1], row[2:4], list(row[4:6]), bool(row[6])
        if update.order > launch:
            # A second launch under one name, as of a multi-instance task's primary, adds to the first.
            bases = tuple(sizes)
        for chunk in update.chunks:
            index = chunk.stream - 1
            sizes[index] = self._add(name.job, key, chunk, bases[index], sizes[index])
        # A history is not worth holding up the end of a log for.
        if update.history and self._has_room(len(intervals := msgspec.msgpack.encode(update.history))):
            execute("INSERT OR REPLACE INTO histories VALUES (?, ?)", (key, intervals))
        if update.ended and any(sizes) and not had_ended:
            self._mark(name.job, key, EntryKind.END)
        if (update.order, *sizes, update.ended) != (launch, *row[4:6], had_ended):
            execute(
                """UPDATE logs SET node = ?, machine = ?, launch = ?, stdout_base = ?, stderr_base = ?,
                   stdout_size = ?, stderr_size = ?, ended = ? WHERE key = ?""",
                (update.node_id, machine, update.order, *bases, *sizes, update.ended, key),
            )
        return Receipt(update.order, (sizes[0] - bases[0], sizes[1] - bases[1]), update.ended)

    def _begin(self, machine: str, update: LogUpdate) -> tuple[int, ...] | None:
        """The new row, unless it is not wanted. A launch that has ended without output costs this one statement."""
        name, ended = update.name, update.ended and not update.chunks
        cursor = self._connection.execute(
            """INSERT INTO logs (job, task, number, part, node, machine, launch, ended)
               SELECT :job, :task, :number, :part, :node, :machine, :launch, :ended
               WHERE NOT EXISTS (SELECT 1 FROM discards WHERE job = :job AND task = :task AND number >= :number)""",
            {"job": name.job, "task": name.task, "number": name.number, "part": name.part}
            | {"node": update.node_id, "machine": machine, "launch": update.order, "ended": ended},
        )
        if not cursor.rowcount or (key := cursor.lastrowid) is None:
            return None
        if name.task and name.number > 1:
            self._mark(name.job, key, EntryKind.BEGIN)
        return key, update.order, 0, 0, 0, 0, ended

    def _mark(self, job: int, log: int, kind: EntryKind) -> None:
        self._connection.execute("INSERT INTO entries (job, log, kind) VALUES (?, ?, ?)", (job, log, kind))

    def _add(self, job: int, log: int, chunk: Chunk, base: int, size: int) -> int:
        """Returns the stream's new size."""
        known = max(size - base - chunk.offset, 0)
        if not (data := chunk.data[known:]):
            return size
        start = base + chunk.offset + known
        self._connection.execute(
            "INSERT INTO entries (job, log, kind, start, afresh, data) VALUES (?, ?, ?, ?, ?, ?)",
            (job, log, chunk.stream, start, chunk.afresh and not known, data),
        )
        size = start + len(data)
        if size > sum(self.cap):
            self._connection.execute(
                """DELETE FROM entries WHERE log = :log AND kind = :kind
                   AND start >= :head AND start < :tail AND start + length(data) <= :tail""",
                {"log": log, "kind": chunk.stream, "head": self.cap.head, "tail": size - self.cap.tail},
            )
        return size

    def _discard_tries(self, job: int, task: int, number: int) -> bool:
        self._connection.execute(
            """INSERT INTO discards VALUES (?, ?, ?)
               ON CONFLICT (job, task) DO UPDATE SET number = max(number, excluded.number)""",
            (job, task, number),
        )
        tries = "job = ? AND task = ? AND number <= ?"
        return self._delete("entries", f"log IN (SELECT key FROM logs WHERE {tries})", job, task, number) and (
            self._delete("logs", tries, job, task, number)
        )

    def _delete(self, table: str, condition: str, *values: int) -> bool:
        """Whether that was all of them."""
        sql = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT ?)"
        return self._connection.execute(sql, (*values, _ROWS_PER_DISCARD)).rowcount < _ROWS_PER_DISCARD


def copy_logs(source: Path, target: Path, database: Path) -> None:
    """Copies those of the tries in `database`, a copy that was made before. Raises StoreError.

    A server may go on writing. A log of a later try would pass for that of whichever gets its name in the copy.
    """
    if not source.exists():
        return
    target.touch(mode=0o600)
    with naming_faults(source):
        check_files(source)
        with closing(connect_read_only(source)) as original, closing(sqlite3.connect(target)) as copy:
            # Outside a transaction, each of the server's commits would make the copy start over.
            original.execute("BEGIN")
            original.execute("SELECT count(*) FROM sqlite_master")
            copy.execute("PRAGMA journal_mode = OFF")
            original.backup(copy, pages=_PAGES_PER_COPY)
        with closing(sqlite3.connect(target.absolute().as_uri(), uri=True)) as copy:
            copy.execute("ATTACH ? AS scheduler", (f"{database.absolute().as_uri()}?immutable=1",))
            copy.executescript(_DROP_UNKNOWN)
            unmark(copy)
