"""The queries that read one committed state of the database."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec.json import Decoder, decode

from batchyard.model.errors import BatchError
from batchyard.model.records import (
    ADMIN,
    CertificateRecord,
    DiscardRecord,
    JobNodeRecord,
    JobRecord,
    NodeRecord,
    PoolRecord,
    ScheduleRecord,
    TaskRecord,
    TryRecord,
    UsageInterval,
)
from batchyard.model.replies.events import Change, Event
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import Instant
from batchyard.odata.expressions import EVERYTHING, Expression
from batchyard.store.queries import filters

# A page ends early at this much JSON, as a thousand of the largest specs would be a gigabyte.
_LARGEST_PAGE = 4 * 1024 * 1024
_OWNED_TABLES = {"job": "jobs", "pool": "pools", "schedule": "schedules", "certificate": "certificates"}

T = TypeVar("T")


@dataclass(frozen=True)
class Query:
    """Up to `limit` items that pass a filter, in the order of their ids, from the first id beyond `after`."""

    limit: int
    where: Expression = EVERYTHING
    after: str = ""


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    # The `after` of the next page, if there is one.
    resume: str | None = None


@dataclass(frozen=True)
class _Listing(Generic[T]):
    """`select` yields the `order` column and then the JSON that `build` takes, and ends in a WHERE clause."""

    select: str
    order: str
    columns: filters.Columns
    build: Callable[..., T]


def _task_with_spec(record: str, spec: str) -> tuple[TaskRecord, TaskSpec]:
    return decode(record, type=TaskRecord), decode(spec, type=TaskSpec)


def _by_name(table: str, kind: type[T], columns: filters.Columns, condition: str = "TRUE") -> _Listing[T]:
    return _Listing(f"SELECT name, record FROM {table} WHERE {condition}", "name", columns, Decoder(kind).decode)


_POOLS = _by_name("pools", PoolRecord, filters.POOLS)
_SCHEDULES = _by_name("schedules", ScheduleRecord, filters.SCHEDULES)
_JOBS = _by_name("jobs", JobRecord, filters.JOBS)
# The range of names is there for the index.
_SCHEDULED_JOBS = _by_name(
    "jobs", JobRecord, filters.JOBS, "name > ? AND name < ? AND json_extract(record, '$.schedule') = ?"
)
_CERTIFICATES = _by_name("certificates", CertificateRecord, filters.CERTIFICATES)
_NODES = _Listing(
    "SELECT id, record FROM nodes WHERE pool = ?", "id", filters.NODES, lambda text: decode(text, type=NodeRecord)
)
_TASKS = _Listing(
    "SELECT name, record, spec FROM tasks JOIN task_specs USING (key) WHERE job = ?",
    "name",
    filters.TASKS,
    _task_with_spec,
)
_PREPARED_JOB_NODES = _Listing(
    "SELECT node, record FROM visits WHERE job = ? AND json_extract(record, '$.preparation') IS NOT NULL",
    "node",
    filters.JOB_NODES,
    lambda text: decode(text, type=JobNodeRecord),
)


def _as_owner(schedule: ScheduleRecord) -> tuple[str, str, int]:
    """Its jobs' names go on with ':', which sorts just before ';'."""
    name = schedule.spec.id.lower()
    return f"{name}:", f"{name};", schedule.key


class View:
    """The database as of one commit. Looking up an id that does not exist raises its BatchError.

    Tasks are always reached through their job, because the rows of a deleted job are removed later.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def owner_of(self, kind: str, item_id: str) -> int | None:
        """Of a job, pool, schedule or certificate. None if there is none."""
        sql = f"SELECT coalesce(json_extract(record, '$.owner'), ?) FROM {_OWNED_TABLES[kind]} WHERE name = ?"
        rows = self._connection.execute(sql, (ADMIN, item_id.lower())).fetchall()
        return rows[0][0] if rows else None

    def pool(self, pool_id: str) -> PoolRecord:
        return self._one(_POOLS, pool_id, "PoolNotFound")

    def pool_by_key(self, key: int) -> PoolRecord | None:
        return self._by_key(_POOLS, key)

    def pools(self, query: Query) -> Page[PoolRecord]:
        return self._page(_POOLS, query)

    def all_pools(self) -> Iterator[PoolRecord]:
        return self._all(_POOLS)

    def node(self, pool: PoolRecord, node_id: str) -> NodeRecord:
        return self._one(_NODES, node_id, "NodeNotFound", pool.key)

    def nodes(self, pool: PoolRecord, query: Query) -> Page[NodeRecord]:
        return self._page(_NODES, query, pool.key)

    def all_nodes(self, pool: PoolRecord) -> Iterator[NodeRecord]:
        return self._all(_NODES, pool.key)

    def usage_intervals(self, since: Instant, now: Instant) -> list[UsageInterval]:
        """Those that ended after `since`, and those of today's nodes as if they ended now."""
        rows = self._connection.execute("SELECT record FROM stays WHERE ended > ?", (since,))
        return [decode(record, type=UsageInterval) for (record,) in rows] + [
            UsageInterval(
                node_id=node.id,
                pool_id=pool.spec.id,
                vm_size=pool.spec.vm_size,
                cores=node.slots or pool.spec.task_slots_per_node,
                start=node.allocated,
                end=now,
            )
            for pool in self.all_pools()
            for node in self.all_nodes(pool)
        ]

    def node_counts(self, pool: PoolRecord, *, dedicated: bool) -> dict[str, int]:
        """How many nodes are in each state that has any."""
        sql = """SELECT json_extract(record, '$.state'), count(*) FROM nodes
                 WHERE pool = ? AND json_extract(record, '$.dedicated') = ? GROUP BY 1"""
        return dict(self._connection.execute(sql, (pool.key, dedicated)))

    def machine_of(self, node_id: str) -> str | None:
        """None once the node is gone."""
        sql = "SELECT json_extract(record, '$.machine') FROM nodes WHERE id = ?"
        rows = self._connection.execute(sql, (node_id,)).fetchall()
        return rows[0][0] if rows else None

    def joined_machines(self) -> list[str]:
        """Those that may hold private directories."""
        return [name for (name,) in self._connection.execute("SELECT name FROM machines")]

    def recent_tasks(self, node: NodeRecord) -> list[tuple[str, TaskRecord]]:
        """Those that still exist and were last on this node, oldest first, each with its job's id."""
        sql = """SELECT json_extract(jobs.record, '$.spec.id'), tasks.record
                 FROM tasks JOIN jobs ON jobs.key = tasks.job
                 WHERE tasks.key = ? AND json_extract(tasks.record, '$.node_id') = ?"""
        return [
            (job_id, decode(record, type=TaskRecord))
            for key in dict.fromkeys(node.recent_tasks)
            for job_id, record in self._connection.execute(sql, (key, node.id))
        ]

    def job(self, job_id: str) -> JobRecord:
        return self._one(_JOBS, job_id, "JobNotFound")

    def job_by_key(self, key: int) -> JobRecord | None:
        return self._by_key(_JOBS, key)

    def jobs(self, query: Query) -> Page[JobRecord]:
        return self._page(_JOBS, query)

    def schedule(self, schedule_id: str) -> ScheduleRecord:
        return self._one(_SCHEDULES, schedule_id, "JobScheduleNotFound")

    def schedules(self, query: Query) -> Page[ScheduleRecord]:
        return self._page(_SCHEDULES, query)

    def jobs_of(self, schedule: ScheduleRecord, query: Query) -> Page[JobRecord]:
        return self._page(_SCHEDULED_JOBS, query, *_as_owner(schedule))

    def all_jobs_of(self, schedule: ScheduleRecord) -> Iterator[JobRecord]:
        return self._all(_SCHEDULED_JOBS, *_as_owner(schedule))

    def certificate(self, name: str) -> CertificateRecord:
        return self._one(_CERTIFICATES, name, "CertificateNotFound")

    def certificates(self, query: Query) -> Page[CertificateRecord]:
        return self._page(_CERTIFICATES, query)

    def prepared_job_nodes(self, job: JobRecord, query: Query) -> Page[JobNodeRecord]:
        """The job's state on each node where its preparation task has started."""
        return self._page(_PREPARED_JOB_NODES, query, job.key)

    def task(self, job: JobRecord, task_id: str) -> tuple[TaskRecord, TaskSpec]:
        return self._one(_TASKS, task_id, "TaskNotFound", job.key)

    def tasks(self, job: JobRecord, query: Query) -> Page[tuple[TaskRecord, TaskSpec]]:
        return self._page(_TASKS, query, job.key)

    def tries(self, task: TaskRecord, after: int = 0, limit: int = -1) -> list[TryRecord]:
        """Those that have ended, oldest first, from the first whose number is beyond `after`."""
        sql = "SELECT record FROM tries WHERE task = ? AND number > ? ORDER BY number LIMIT ?"
        return [decode(record, type=TryRecord) for (record,) in self._connection.execute(sql, (task.key, after, limit))]

    def discards(self, after: int, limit: int) -> list[DiscardRecord]:
        """What is due for removal outside the database."""
        sql = "SELECT record FROM discards WHERE key > ? ORDER BY key LIMIT ?"
        return [decode(record, type=DiscardRecord) for (record,) in self._connection.execute(sql, (after, limit))]

    def rows(self, sql: str, values: Mapping[str, object]) -> list[Any]:
        """For the store's other modules."""
        return self._connection.execute(sql, values).fetchall()

    def last_event(self) -> int:
        (last,) = self._connection.execute("SELECT coalesce(max(last), 0) FROM events").fetchone()
        return int(last)

    def events(self, after: int, limit: int) -> list[Event]:
        """About `limit` events beyond `after`. If the first is not the very next, those between are forgotten."""
        events: list[Event] = []
        with closing(self._connection.execute("SELECT * FROM events WHERE last > ? ORDER BY last", (after,))) as rows:
            for last, batch in rows:
                changes = decode(batch, type=list[Change])
                numbered = enumerate(changes, start=last - len(changes) + 1)
                events += (change.as_event(number) for number, change in numbered if number > after)
                if len(events) >= limit:
                    break
        return events

    def _one(self, listing: _Listing[T], item_id: str, missing: str, *owner: int) -> T:
        sql = f"{listing.select} AND {listing.order} = ?"
        rows = self._connection.execute(sql, (*owner, item_id.lower())).fetchall()
        if not rows:
            raise BatchError(missing)
        return listing.build(*rows[0][1:])

    def _by_key(self, listing: _Listing[T], key: int) -> T | None:
        rows = self._connection.execute(f"{listing.select} AND key = ?", (key,)).fetchall()
        return listing.build(*rows[0][1:]) if rows else None

    def _all(self, listing: _Listing[T], *owner: int | str) -> Iterator[T]:
        with closing(self._connection.execute(listing.select, owner)) as rows:
            for _, *documents in rows:
                yield listing.build(*documents)

    def _page(self, listing: _Listing[T], query: Query, *owner: int | str) -> Page[T]:
        condition, values = filters.to_sql(query.where, listing.columns)
        sql = f"{listing.select} AND {listing.order} > ? AND {condition} ORDER BY {listing.order}"
        items: list[T] = []
        size, last = 0, query.after
        with closing(self._connection.execute(sql, (*owner, query.after, *values))) as rows:
            for name, *documents in rows:
                if len(items) == query.limit or size > _LARGEST_PAGE:
                    return Page(items, resume=last)
                items.append(listing.build(*documents))
                size, last = size + sum(map(len, documents)), name
        return Page(items)
