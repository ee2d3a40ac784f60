"""The database's one writer, which is also the core's store."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from batchyard.model.ledger import Entry
from batchyard.model.records import (
    ADMIN,
    ApplicationRecord,
    CertificateRecord,
    Counters,
    Counts,
    JobNodeRecord,
    JobRecord,
    MachineRecord,
    NodeRecord,
    OrderRecord,
    PoolRecord,
    ScheduleRecord,
    TaskRecord,
    UserRecord,
)
from batchyard.model.replies.events import Change
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes, Parent, Snapshot
from batchyard.model.times import DAY, Instant
from batchyard.store.commit_count import CommitCounter, empty_log
from batchyard.store.errors import StoreError, store_error
from batchyard.store.inspection import naming_faults
from batchyard.store.opening import IN_MEMORY, close_untouched, open_for_writing
from batchyard.store.spec_cache import SpecCache
from batchyard.store.writing import Statement, statements, task_deletions

__all__ = ["IN_MEMORY", "Database", "StoreError"]

_Stored = TypeVar("_Stored", bound=msgspec.Struct)

# The search for the next expiry gives up after so many rows of deleted jobs, of which there may be a million.
_MOST_PASSED_OVER = 200
_ANY_DISCARD = "SELECT 1 FROM discards LIMIT 1"
_LIVE_TASKS = "FROM tasks WHERE job NOT IN purges"
_EXPIRING_TASKS = f"{_LIVE_TASKS} AND expires IS NOT NULL"
_MEMBERS_NODES = "SELECT json_extract(value, '$.node_id') FROM json_each(record, '$.gang.members')"
_ON_NODE = f"(json_extract(record, '$.node_id') = ? OR ? IN ({_MEMBERS_NODES}))"
# SQLite sorts every number before every text, so the bound '' keeps to the numbers.
_END_OF_SATISFIED_RUN = """
    SELECT parent FROM satisfied AS this WHERE job = ? AND parent >= ? AND parent < ''
    AND NOT EXISTS (SELECT 1 FROM satisfied WHERE job = this.job AND parent = this.parent + 1)
    ORDER BY parent LIMIT 1
"""
# SQLite uses an index on an expression only for the very same expression, so these repeat those of the schema.
_UNSETTLED_JOBS = """
    SELECT key FROM jobs WHERE json_extract(record, '$.state') != 'completed'
        OR coalesce(json_extract(record, '$.own_pool'), json_extract(record, '$.notices[#-1].due')) IS NOT NULL
    UNION ALL SELECT job FROM visits WHERE node IN (SELECT id FROM nodes)
        AND (json_extract(record, '$.owes_release') OR json_extract(record, '$.retained[0]') IS NOT NULL)
    UNION ALL SELECT json_extract(record, '$.job') FROM orders
"""
_PLAIN_JOBS = "SELECT key FROM jobs WHERE json_extract(record, '$.spec.run') IS NULL"
_OWNER = f"coalesce(json_extract(record, '$.owner'), {ADMIN})"
_LISTED = "(SELECT value FROM json_each(?))"


class Database:
    """The first write opens a transaction, which lasts until `commit` or `rollback`.

    Any method may raise StoreError, after which the caller must roll back. The path IN_MEMORY keeps nothing on disk.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection = open_for_writing(path)
        with naming_faults(path):
            self._counter = CommitCounter(self._connection, None if path == IN_MEMORY else path)
        self._uncommitted_events: list[Change] = []
        self._specs = SpecCache()
        self._log_holds_deleted_secrets = False
        self._discards_changed = False
        # As of the last commit. It is asked after every one, so it must not cost a query.
        self.has_discards = bool(self._query(_ANY_DISCARD))

    @property
    def has_uncommitted_writes(self) -> bool:
        return self._connection.in_transaction

    def write(self, changes: Changes) -> None:
        for task in changes.task_specs:
            self._specs.forget(task)
        for job, record in changes.jobs.items():
            if record is None and self._query("SELECT 1 FROM job_secrets WHERE job = ?", job):
                self._log_holds_deleted_secrets = True
        self._discards_changed |= bool(changes.discards)
        self._change(statements(changes))
        self._uncommitted_events += changes.events

    def commit(self) -> list[Change]:
        """Returns the events that it made durable."""
        if self.has_uncommitted_writes:
            has_discards = bool(self._query(_ANY_DISCARD)) if self._discards_changed else self.has_discards
            try:
                self._counter.commit()
            except sqlite3.Error as fault:
                raise store_error(fault) from fault
            self.has_discards, self._discards_changed = has_discards, False
            if self._log_holds_deleted_secrets:
                self._log_holds_deleted_secrets = not empty_log(self._connection)
        events, self._uncommitted_events = self._uncommitted_events, []
        return events

    def rollback(self) -> None:
        self._uncommitted_events = []
        self._specs = SpecCache()
        if self.has_uncommitted_writes:
            self._query("ROLLBACK")

    def close(self) -> None:
        self._counter.finish()
        self._connection.close()
        self._counter.close()

    def abandon(self) -> None:
        """Close a damaged database without another write to its file."""
        close_untouched(self._connection, self._path)
        self._counter.close()

    def needs_purge(self) -> bool:
        return bool(self._query("SELECT 1 FROM purges LIMIT 1"))

    def purge(self, limit: int) -> None:
        """Remove up to `limit` of the tasks, and of the satisfied dependencies, that a deleted job left behind."""
        for (job,) in self._query("SELECT job FROM purges LIMIT 1"):
            tasks = self._query("SELECT key FROM tasks WHERE job = ? LIMIT ?", job, limit)
            parents = self._query("SELECT job, parent FROM satisfied WHERE job = ? LIMIT ?", job, limit)
            self._change([*task_deletions(tasks), ("DELETE FROM satisfied WHERE job = ? AND parent = ?", parents)])
            if len(tasks) < limit and len(parents) < limit:
                self._change([("DELETE FROM purges WHERE job = ?", [(job,)])])

    def counters(self) -> Counters:
        return next(iter(self._load(Counters, "SELECT record FROM counters")), Counters())

    def snapshot(self) -> Snapshot:
        counters = self.counters()
        recent = self._query("SELECT * FROM ledger WHERE start >= ? ORDER BY start, user", counters.clock - 2 * DAY)
        return Snapshot(
            counters=counters,
            users=self._load(UserRecord, "SELECT record FROM users ORDER BY id"),
            machines=self._load(MachineRecord, "SELECT record FROM machines ORDER BY name"),
            pools=self._load(PoolRecord, "SELECT record FROM pools ORDER BY key"),
            nodes=self._load(NodeRecord, "SELECT record FROM nodes ORDER BY id"),
            applications=self._load(ApplicationRecord, "SELECT record FROM applications ORDER BY name"),
            certificates=self._load(CertificateRecord, "SELECT record FROM certificates ORDER BY name"),
            schedules=self._load(ScheduleRecord, "SELECT record FROM schedules ORDER BY key"),
            jobs=self._load(JobRecord, f"SELECT record FROM jobs WHERE key IN ({_UNSETTLED_JOBS}) ORDER BY key"),
            job_nodes=self._load(
                JobNodeRecord, f"SELECT record FROM visits WHERE job IN ({_UNSETTLED_JOBS}) ORDER BY job, node"
            ),
            orders=self._load(OrderRecord, "SELECT record FROM orders ORDER BY key"),
            usage=[Entry(*row) for row in recent],
        )

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self._load(JobRecord, "SELECT record FROM jobs WHERE name = ?", job_id.lower())), None)

    def job_by_key(self, key: int) -> JobRecord | None:
        return next(iter(self._load(JobRecord, "SELECT record FROM jobs WHERE key = ?", key)), None)

    def job_nodes(self, job: int) -> list[JobNodeRecord]:
        return self._load(JobNodeRecord, "SELECT record FROM visits WHERE job = ? ORDER BY node", job)

    def completed_successors(self, job: int) -> list[int]:
        return [key for (key,) in self._query("SELECT job FROM successors WHERE predecessor = ? ORDER BY job", job)]

    def job_keys(self, prefix: str = "") -> list[int]:
        # Ids are printable ASCII, which sorts before DEL.
        rows = self._query("SELECT key FROM jobs WHERE name BETWEEN ? AND ?", prefix, f"{prefix}\x7f")
        return sorted(key for (key,) in rows)

    def taken_job_ids(self, job_ids: list[str]) -> set[str]:
        return {name for (name,) in self._query(f"SELECT name FROM jobs WHERE name IN {_LISTED}", _array(job_ids))}

    def completed_counts(self, pool_name: str, ignored: Collection[int]) -> dict[int, Counts]:
        query = f"""
            SELECT owner, total(succeeded), total(failed) FROM (
                SELECT owner, succeeded, failed FROM totals WHERE pool = ?
                UNION ALL SELECT {_OWNER}, -json_extract(record, '$.task_counts.succeeded'),
                    -json_extract(record, '$.task_counts.failed')
                FROM jobs NOT INDEXED WHERE key IN {_LISTED} AND json_extract(record, '$.state') = 'completed'
                    AND lower(json_extract(record, '$.pool_id')) = ?
            ) GROUP BY owner
        """
        rows = self._query(query, pool_name, _array(ignored), pool_name)
        return {owner: Counts(succeeded=int(succeeded), failed=int(failed)) for owner, succeeded, failed in rows}

    def folders_in_use(self, owner: int, versions: list[str], ignored: Collection[int]) -> set[str]:
        query = f"""
            SELECT asked.value FROM json_each(?) AS asked WHERE EXISTS (
                SELECT 1 FROM jobs WHERE json_extract(record, '$.spec.workingFiles.version') = +asked.value
                    AND {_OWNER} = ? AND jobs.key NOT IN {_LISTED}
            )
        """
        return {version for (version,) in self._query(query, _array(versions), owner, _array(ignored))}

    def unfinished_tasks(self, job: int) -> Iterator[TaskRecord]:
        unfinished = "SELECT key FROM tasks WHERE job = ? AND state IN ('active', 'preparing', 'running')"
        rows = self._stream(f"SELECT record FROM tasks WHERE key IN ({unfinished}) ORDER BY key", job)
        return _sharing_numbers(_decode(TaskRecord, text) for (text,) in rows)

    def taken_ids(self, job: int, task_ids: list[str]) -> set[str]:
        query = "SELECT name FROM tasks WHERE job = ? AND name IN (SELECT value FROM json_each(?))"
        names = msgspec.json.encode([task_id.lower() for task_id in task_ids]).decode()
        return {name for (name,) in self._query(query, job, names)}

    def task(self, job: int, task_id: str) -> TaskRecord | None:
        found = self._load(TaskRecord, f"SELECT record {_LIVE_TASKS} AND job = ? AND name = ?", job, task_id.lower())
        return found[0] if found else None

    def task_spec(self, task: int) -> TaskSpec:
        return self._specs.get(task) or self._read_spec(task)

    def job_secrets(self, job: int) -> JobSecrets:
        return next(iter(self._load(JobSecrets, "SELECT record FROM job_secrets WHERE job = ?", job)), JobSecrets())

    def failed_tasks(self, job: int, limit: int, after: str = "") -> list[TaskRecord]:
        query = f"SELECT record {_LIVE_TASKS} AND job = ? AND result = 'failure' AND name > ? ORDER BY name LIMIT ?"
        return self._load(TaskRecord, query, job, after, limit)

    def is_satisfied(self, job: int, parent: Parent) -> bool:
        return bool(self._query("SELECT 1 FROM satisfied WHERE job = ? AND parent = ?", job, parent))

    def first_unsatisfied(self, job: int, start: int) -> int:
        last = self._number(_END_OF_SATISFIED_RUN, job, start) if self.is_satisfied(job, start) else None
        return start if last is None else last + 1

    def expired_tasks(self, now: Instant, limit: int, since: Instant = 0) -> list[TaskRecord]:
        query = f"SELECT record {_EXPIRING_TASKS} AND expires BETWEEN ? AND ? ORDER BY expires LIMIT ?"
        return self._load(TaskRecord, query, since, now, limit)

    def tasks_unsaved_on(self, machine: str, limit: int) -> list[TaskRecord]:
        query = """
            SELECT record FROM unsaved JOIN tasks ON key = task
            WHERE machine = ? AND job NOT IN purges ORDER BY task LIMIT ?
        """
        return self._load(TaskRecord, query, machine, limit)

    def next_expiry(self, since: Instant = 0) -> Instant | None:
        query = "SELECT expires, job IN purges FROM tasks WHERE expires >= ? ORDER BY expires LIMIT ?"
        for number, (expires, is_deleted) in enumerate(self._stream(query, since, _MOST_PASSED_OVER), start=1):
            if not is_deleted or number == _MOST_PASSED_OVER:
                return int(expires)
        return None

    def last_expiry(self, node_id: str) -> Instant | None:
        query = f"SELECT expires {_EXPIRING_TASKS} AND {_ON_NODE} ORDER BY expires DESC LIMIT 1"
        return self._number(query, node_id, node_id)

    def last_to_expire(self, node_id: str) -> TaskRecord | None:
        if not self._query(f"{_PLAIN_JOBS} LIMIT 1"):
            return None
        # The plus makes SQLite follow the index of expiries, and stop at the first match.
        of_jobs = f"+job IN ({_PLAIN_JOBS})"
        query = f"SELECT record {_EXPIRING_TASKS} AND {of_jobs} AND {_ON_NODE} ORDER BY expires DESC LIMIT 1"
        return next(iter(self._load(TaskRecord, query, node_id, node_id)), None)

    def _read_spec(self, task: int) -> TaskSpec:
        ((text,),) = self._query("SELECT spec FROM task_specs WHERE key = ?", task)
        spec = _decode(TaskSpec, text)
        self._specs.put(task, spec, len(text))
        return spec

    def _change(self, work: Iterable[Statement]) -> None:
        try:
            for sql, rows in work:
                if not rows:
                    continue
                if not self._connection.in_transaction:
                    self._connection.execute("BEGIN IMMEDIATE")
                self._connection.executemany(sql, rows)
        except sqlite3.Error as fault:
            raise store_error(fault) from fault

    def _query(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as fault:
            raise store_error(fault) from fault

    def _stream(self, sql: str, *values: object) -> Iterator[Any]:
        try:
            with closing(self._connection.execute(sql, values)) as rows:
                yield from rows
        except sqlite3.Error as fault:
            raise store_error(fault) from fault

    def _number(self, sql: str, *values: object) -> int | None:
        rows = self._query(sql, *values)
        return rows[0][0] if rows else None

    def _load(self, kind: type[_Stored], sql: str, *values: object) -> list[_Stored]:
        return [_decode(kind, text) for (text,) in self._query(sql, *values)]


def _array(values: Iterable[int | str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _sharing_numbers(tasks: Iterable[TaskRecord]) -> Iterator[TaskRecord]:
    """Tasks that were added together shared their job's key and their times. Decoded apart, they are a third larger."""
    job = time = 0
    for task in tasks:
        if (task.job, task.created) != (job, time):
            job, time = task.job, task.created
        task.job, task.created = job, time
        if task.modified == task.state_time == time:
            task.modified = task.state_time = time
        yield task


def _decode(kind: type[_Stored], text: str) -> _Stored:
    try:
        # msgspec keeps each struct's compiled decoder on the struct's class.
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as fault:
        raise store_error(fault, f"a stored {kind.__name__} is damaged: {fault}") from fault
