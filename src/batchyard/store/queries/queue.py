"""Finds jobs by id, number, name or time through indexes, so that jobs which do not match cost nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import decode

from batchyard.model.records import ADMIN, JobRecord, TaskRecord, TaskState, TryResult
from batchyard.model.times import UNLIMITED, Instant
from batchyard.store.queries.view import View

# SQLite uses an index on an expression only for the very same expression.
_END = f"coalesce(json_extract(record, '$.end_time'), {UNLIMITED})"
_NAME = "json_extract(record, '$.spec.displayName')"
_NUMBER = "json_extract(record, '$.numbers.first')"
_OWNER = f"coalesce(json_extract(record, '$.owner'), {ADMIN})"


@dataclass(frozen=True)
class JobSearch:
    """A job must meet every condition that is not None."""

    ids: Sequence[str] | None = None
    name: str | None = None
    owners: Sequence[int] | None = None
    # In lower case.
    pools: Sequence[str] | None = None
    # The earliest end. A job that goes on ends at UNLIMITED.
    since: Instant = 0
    until: Instant = UNLIMITED


def job_keys(view: View, search: JobSearch, after: int, limit: int) -> list[int]:
    """Oldest first."""
    # The plus keeps SQLite from walking the whole table by key, to spare itself a sort.
    conditions = ["+key > :after", f"{_END} >= :since"]
    keys = None if search.ids is None else [key for each in search.ids if (key := _key_of(view, each))]
    optional = {
        "key IN (SELECT value FROM json_each(:keys))": keys,
        f"{_NAME} = :name": search.name,
        f"{_OWNER} IN (SELECT value FROM json_each(:owners))": search.owners,
        "lower(json_extract(record, '$.pool_id')) IN (SELECT value FROM json_each(:pools))": search.pools,
        "json_extract(record, '$.created') <= :until": None if search.until == UNLIMITED else search.until,
    }
    conditions += (condition for condition, value in optional.items() if value is not None)
    lists = {"keys": keys, "owners": search.owners, "pools": search.pools}
    values = {"after": after, "limit": limit, "since": search.since, "until": search.until, "name": search.name}
    sql = f"SELECT key FROM jobs WHERE {' AND '.join(conditions)} ORDER BY +key LIMIT :limit"
    return [key for (key,) in view.rows(sql, values | {name: json.dumps(each) for name, each in lists.items()})]


def _key_of(view: View, job_id: str) -> int | None:
    """Of the job with this id, or else of the one that has a task with this number."""
    rows = view.rows("SELECT key FROM jobs WHERE name = :name", {"name": job_id.lower()})
    if not rows and job_id.isascii() and job_id.isdecimal() and len(job_id) <= 18:
        sql = f"""SELECT key FROM (SELECT key, record FROM jobs WHERE {_NUMBER} <= :n ORDER BY {_NUMBER} DESC LIMIT 1)
                  WHERE {_NUMBER} + json_extract(record, '$.numbers.count') > :n"""
        rows = view.rows(sql, {"n": int(job_id)})
    return rows[0][0] if rows else None


@dataclass(frozen=True)
class ListedTask:
    record: TaskRecord
    time_limit: str | None
    # Of its latest try, if that has ended.
    result: TryResult | None


def tasks_of(view: View, job: JobRecord, states: list[TaskState], limit: int) -> list[ListedTask]:
    """In the order in which they were added."""
    sql = """SELECT tasks.record, json_extract(spec, '$.constraints.maxWallClockTime'),
                 json_extract(tries.record, '$.result')
             FROM tasks INDEXED BY tasks_by_state JOIN task_specs USING (key)
             LEFT JOIN tries ON tries.task = tasks.key AND tries.number = json_extract(tasks.record, '$.tries')
             WHERE job = :job AND state IN (SELECT value FROM json_each(:states)) LIMIT :limit"""
    rows = view.rows(sql, {"job": job.key, "states": json.dumps(states), "limit": limit})
    found = [
        ListedTask(decode(record, type=TaskRecord), time_limit, TryResult(result) if result else None)
        for record, time_limit, result in rows
    ]
    return sorted(found, key=lambda task: task.record.key)


def task_state(view: View, task: int) -> TaskState | None:
    rows = view.rows("SELECT state FROM tasks WHERE key = :key", {"key": task})
    return TaskState(rows[0][0]) if rows else None


def stopping_tasks(view: View) -> set[int]:
    sql = """SELECT json_extract(record, '$.task') FROM orders
             WHERE json_extract(record, '$.stop') IS NOT NULL AND json_extract(record, '$.kind') IN ('task', 'seat')"""
    return {task for (task,) in view.rows(sql, {})}


def host_of(view: View, node_id: str) -> str | None:
    """None once the node is gone."""
    sql = """SELECT coalesce(json_extract(machines.record, '$.hostname'), machines.name)
             FROM nodes JOIN machines ON machines.name = json_extract(nodes.record, '$.machine') WHERE nodes.id = :id"""
    rows = view.rows(sql, {"id": node_id})
    return rows[0][0] if rows else None
