"""The dashboard's queries: who holds each node's slots, the newest jobs, and what ran where and when.

Sums over many tasks are left to SQLite, which does not hold the interpreter's lock.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.json import decode, encode

from batchyard.model.records import JobNodeRecord, JobRecord, PoolRecord
from batchyard.model.times import Instant
from batchyard.store.queries.view import View

# A prefetched task has an order, and no slots yet.
_HOLDERS = """
    SELECT nodes.id, json_extract(jobs.record, '$.spec.id'), json_extract(tasks.record, '$.id'),
        json_extract(orders.record, '$.slots')
    FROM orders
        CROSS JOIN nodes ON nodes.id = json_extract(orders.record, '$.node_id')
        CROSS JOIN jobs ON jobs.key = json_extract(orders.record, '$.job')
        LEFT JOIN tasks ON tasks.key = json_extract(orders.record, '$.task')
    WHERE nodes.pool = :pool AND json_extract(orders.record, '$.slots') > 0
        AND json_extract(orders.record, '$.standby') IS NULL
    ORDER BY jobs.key, orders.key
"""
_NEWEST_JOBS = """
    SELECT record FROM jobs WHERE instr(name, :text) ORDER BY key DESC LIMIT :limit OFFSET :skip
"""

# The latest try of each task, or of each member of a gang. A task without members joins one row of nulls.
# Members are given equal shares of their gang's slots.
_RUNS = """
    WITH tries AS (
        SELECT record, member.key AS rank, state,
            iif(member.key IS NULL, json_extract(record, '$.node_id'), json_extract(value, '$.node_id')) AS node,
            iif(member.key IS NULL, json_extract(record, '$.start_time'), json_extract(value, '$.execution.start_time'))
                AS started,
            iif(member.key IS NULL, json_extract(record, '$.end_time'), json_extract(value, '$.execution.end_time'))
                AS ended,
            coalesce(json_extract(record, '$.slots'), 1) / coalesce(json_array_length(record, '$.gang.members'), 1)
                AS slots,
            result IS 'failure' AS failed
        FROM tasks INDEXED BY tasks_by_state LEFT JOIN json_each(record, '$.gang.members') AS member
        WHERE job = :job AND state IN ('running', 'completed')
    ), runs AS (
        SELECT record, rank, node, started, ended, max(started, coalesce(ended, :now)) AS reached, slots, failed
        FROM tries
        WHERE node IN (SELECT value FROM json_each(:nodes)) AND started <= :last AND coalesce(ended, :now) >= :first
    )
"""
_EACH = f"{_RUNS} SELECT node, json_extract(record, '$.id'), rank, started, ended, slots, failed FROM runs LIMIT :limit"
_SUMMED = f"""{_RUNS}, cut AS (
        SELECT node, max(started, :first) AS started, min(reached, :last) AS ended, slots, failed FROM runs
    ), span AS (SELECT min(started) AS first, (max(ended) - min(started)) / :steps + 1 AS step FROM cut)
    SELECT first, step, node, (started - first) / step AS opening, (ended - first) / step AS closing,
        count(*), sum(failed), sum(slots), total(slots * (started - first)), total(slots * (ended - first))
    FROM span CROSS JOIN cut GROUP BY node, opening, closing
"""


class SlotHolder(NamedTuple):
    node_id: str
    job_id: str
    # None for a deleted task whose processes have yet to end.
    task_id: str | None
    slots: int


def holders(view: View, pool: PoolRecord) -> list[SlotHolder]:
    return [SlotHolder(*row) for row in view.rows(_HOLDERS, {"pool": pool.key})]


def newest_jobs(view: View, text: str, skip: int, limit: int) -> tuple[int, list[JobRecord]]:
    """How many jobs have the text in their ids, and some of them."""
    values = {"text": text.lower(), "skip": skip, "limit": limit}
    [(total,)] = view.rows("SELECT count(*) FROM jobs WHERE instr(name, :text)", values)
    return total, [decode(record, type=JobRecord) for (record,) in view.rows(_NEWEST_JOBS, values)]


class TimelineScope(NamedTuple):
    """A job's runs on these nodes that overlap the time from `first` to `last`."""

    job: JobRecord
    nodes: Sequence[str]
    first: Instant
    last: Instant
    now: Instant


class TimelineRun(NamedTuple):
    node: str
    task_id: str
    # Only for a member of a gang.
    rank: int | None
    start: Instant
    end: Instant | None
    slots: int
    failed: bool


class Load(NamedTuple):
    """For each step of time: the mean number of slots in use, and how many runs ended in it and failed."""

    busy: list[float]
    failures: list[int]


class Loads(NamedTuple):
    first: Instant
    step: int
    runs: int
    by_node: dict[str, Load]


def job_nodes(view: View, job: JobRecord, skip: int, limit: int) -> tuple[int, list[JobNodeRecord]]:
    """How many nodes the job has been on, and some of them."""
    values = {"job": job.key, "skip": skip, "limit": limit}
    [(total,)] = view.rows("SELECT count(*) FROM visits WHERE job = :job", values)
    rows = view.rows("SELECT record FROM visits WHERE job = :job ORDER BY node LIMIT :limit OFFSET :skip", values)
    return total, [decode(record, type=JobNodeRecord) for (record,) in rows]


def runs(view: View, scope: TimelineScope, limit: int) -> list[TimelineRun]:
    return [TimelineRun(*row) for row in view.rows(_EACH, _values(scope) | {"limit": limit})]


def loads(view: View, scope: TimelineScope, steps: int) -> Loads:
    """The scope must hold a run. Its runs' span is cut into equal steps."""
    rows = view.rows(_SUMMED, _values(scope) | {"steps": steps})
    by_node = {node: Load([0.0] * steps, [0] * steps) for node in scope.nodes}
    for _, step, node, opening, closing, _, failed, slots, starts, ends in rows:
        busy, failures = by_node[node]
        # Whole steps, less what lies before the starts and after the ends.
        for index in range(opening, closing + 1):
            busy[index] += slots
        busy[opening] -= starts / step - slots * opening
        busy[closing] -= slots * (closing + 1) - ends / step
        failures[closing] += failed
    return Loads(rows[0][0], rows[0][1], sum(row[5] for row in rows), by_node)


def _values(scope: TimelineScope) -> dict[str, object]:
    return scope._asdict() | {"job": scope.job.key, "nodes": encode(scope.nodes).decode()}
