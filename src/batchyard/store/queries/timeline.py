"""What ran where and when: every try of a job's tasks, one by one or summed.

Sums over many tasks are left to SQLite, which does not hold the interpreter's lock.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.json import decode, encode

from batchyard.model.records import JobNodeRecord, JobRecord, TryResult
from batchyard.model.times import Instant
from batchyard.store.queries.view import View

# The tries that have ended, those under way, and the last of each task that ended before tries had records.
# Only the queued tasks that have had a try are read, so a long queue costs nothing.
_TRIES = """
    SELECT begun.key AS task, coalesce(tries.record, (
        SELECT record FROM tasks WHERE key = begun.key AND state = 'completed'
            AND coalesce(json_extract(record, '$.exit_code'), json_extract(record, '$.usage')) IS NOT NULL
    )) AS record, tries.number
    FROM (
        SELECT key FROM tasks INDEXED BY tasks_by_state WHERE job = :job AND state IN ('running', 'completed')
        UNION ALL
        SELECT key FROM tasks INDEXED BY requeued_tasks
        WHERE job = :job AND state IN ('active', 'preparing') AND json_extract(record, '$.tries') > 0
    ) AS begun LEFT JOIN tries ON tries.task = begun.key
    UNION ALL
    SELECT key, record, NULL FROM tasks INDEXED BY tasks_by_state WHERE job = :job AND state = 'running'
"""
# Here a record is a try's if it has a number, and otherwise a task's. A plain one joins one row of nulls for its
# members. A gang's members are given equal shares of its slots, and one that never started has no run.
# An old SQLite treats a LEFT JOIN of json_each as an inner one, so that row comes from the JSON `null`.
_RUNS = f"""
    WITH parts AS (
        SELECT task, record, number, member.key AS rank,
            CASE WHEN member.key IS NULL THEN json_extract(record, '$.node_id')
                ELSE json_extract(value, '$.node_id') END AS node,
            CASE WHEN member.key IS NULL THEN json_extract(record, '$.start_time')
                ELSE json_extract(value, '$.execution.start_time') END AS started,
            CASE WHEN member.key IS NULL THEN json_extract(record, '$.end_time')
                ELSE json_extract(value, '$.execution.end_time') END AS ended,
            coalesce(json_extract(record, '$.slots'), 1)
                / CASE WHEN member.key IS NULL THEN 1.0 ELSE 1.0 * json_array_length(record, {{members}}) END AS slots,
            value AS member
        FROM ({_TRIES})
            CROSS JOIN json_each(coalesce(nullif(json_extract(record, {{members}}), '[]'), 'null')) AS member
    ), runs AS (
        SELECT *, CASE
            WHEN number IS NOT NULL THEN json_extract(record, '$.result')
            WHEN json_extract(record, '$.state') = 'completed'
                THEN CASE WHEN json_extract(record, '$.failure') IS NULL THEN 'succeeded' ELSE 'failed' END
            WHEN ended IS NOT NULL
                THEN CASE WHEN json_extract(member, '$.execution.failure') IS NULL THEN 'succeeded' ELSE 'failed' END
        END AS result
        FROM parts
        WHERE node IN (SELECT value FROM json_each(:nodes)) AND started <= :last AND coalesce(ended, :now) >= :first
    )
""".format(members="CASE WHEN number IS NULL THEN '$.gang.members' ELSE '$.members' END")
_EACH = f"""{_RUNS}
    SELECT task, node, coalesce(number, json_extract(record, '$.tries')), rank, started, ended, slots, result,
        rank = json_extract(record, '$.culprit')
    FROM runs LIMIT :limit
"""
_TASK_IDS = "SELECT key, json_extract(record, '$.id') FROM tasks WHERE key IN (SELECT value FROM json_each(:keys))"
_SUMMED = f"""{_RUNS}, cut AS (
        SELECT node, max(started, :first) AS started, min(max(started, coalesce(ended, :now)), :last) AS ended, slots,
            coalesce(result IN ('failed', 'timedOut'), 0) AS failed
        FROM runs
    ), span AS (SELECT min(started) AS first, (max(ended) - min(started)) / :steps + 1 AS step FROM cut)
    SELECT first, step, node, (started - first) / step AS opening, (ended - first) / step AS closing,
        count(*), sum(failed), sum(slots), total(slots * (started - first)), total(slots * (ended - first))
    FROM span CROSS JOIN cut GROUP BY node, opening, closing
"""


class Scope(NamedTuple):
    """A job's runs on these nodes that overlap the time from `first` to `last`."""

    job: JobRecord
    nodes: Sequence[str]
    first: Instant
    last: Instant
    now: Instant


class Run(NamedTuple):
    """One try of a task, or a member's part in it."""

    task: int
    node: str
    # None for a try that has no record.
    number: int | None
    rank: int | None
    start: Instant
    end: Instant | None
    slots: float
    # Of the whole try once that has ended, and until then the member's own.
    result: TryResult | None
    # None unless the try is a gang's and names one.
    is_culprit: bool | None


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


def runs(view: View, scope: Scope, limit: int) -> list[Run]:
    return [
        Run._make((*facts, result and TryResult(result), None if is_culprit is None else bool(is_culprit)))
        for *facts, result, is_culprit in view.rows(_EACH, _values(scope) | {"limit": limit})
    ]


def task_ids(view: View, runs: Sequence[Run]) -> dict[int, str]:
    return dict(view.rows(_TASK_IDS, {"keys": encode({run.task for run in runs}).decode()}))


def loads(view: View, scope: Scope, steps: int) -> Loads:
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


def _values(scope: Scope) -> dict[str, object]:
    return scope._asdict() | {"job": scope.job.key, "nodes": encode(scope.nodes).decode()}
