"""Reads what the tasks of a job have left, and whose outputs a task is given."""

from collections.abc import Iterable, Iterator

from msgspec.json import decode, encode

from batchyard.model.records import JobRecord, PrivateFiles
from batchyard.model.specs.tasks import Dependencies, TaskIdRange
from batchyard.model.times import Instant
from batchyard.store.queries.view import View

_PARENTS = (
    "SELECT name, json_extract(record, '$.id'), key FROM tasks WHERE job = :job AND {} ORDER BY name LIMIT :limit"
)
_NAMED = "name > :after AND name IN (SELECT lower(value) FROM json_each(:ids))"
# The bounds are for the index: a colon is the next character after the digits.
_IN_RANGE = """
    name > max(:after, :prefix) AND name < :prefix || ':'
    AND CAST(substr(name, length(:prefix) + 1) AS INTEGER) BETWEEN :start AND :end
"""
_IS_NUMBER = "name GLOB '[-0-9]*' AND name != '-' AND substr(name, 2) NOT GLOB '*[^0-9]*'"
_IS_OF_SERIES = "name = :prefix || printf('%0*d', :digits, CAST(substr(name, length(:prefix) + 1) AS INTEGER))"


def tallies(view: View, job: JobRecord) -> Iterator[tuple[str, PrivateFiles, Instant | None]]:
    """Of the tasks with a tally or a missed copy: the id, the files, and when the directory is due for removal."""
    sql = """
        SELECT json_extract(record, '$.id'), json_extract(record, '$.private'), expires FROM tasks
        WHERE job = :job
            AND (json_type(record, '$.private.tally') NOTNULL OR json_type(record, '$.private.missed') NOTNULL)
        ORDER BY name
    """
    for task_id, files, expires in view.rows(sql, {"job": job.key}):
        yield task_id, decode(files, type=PrivateFiles), expires


def hosts(view: View) -> dict[str, str]:
    """By the name of each known machine, what people call it."""
    return dict(view.rows("SELECT name, coalesce(json_extract(record, '$.hostname'), name) FROM machines", {}))


def task_ids(view: View, job: JobRecord) -> list[str]:
    sql = "SELECT json_extract(record, '$.id') FROM tasks WHERE job = :job"
    return [task_id for (task_id,) in view.rows(sql, {"job": job.key})]


def running_tries(view: View, tasks: Iterable[int]) -> set[tuple[int, int]]:
    """Of those tasks that run or store their files: the key, and the try's number. No other try may store outputs."""
    sql = """
        SELECT tasks.key, json_extract(record, '$.tries')
        FROM json_each(:keys) AS wanted CROSS JOIN tasks ON tasks.key = wanted.value WHERE state = 'running'
    """
    return set(view.rows(sql, {"keys": str(list(tasks))}))


def parents(view: View, job: JobRecord, wanted: Dependencies, after: str, limit: int) -> list[tuple[str, int]]:
    """The ids and keys of the first tasks beyond `after` that the dependencies mean, by their ids' lower case."""
    page = {"job": job.key, "after": after, "limit": limit}
    rows = list(view.rows(_PARENTS.format(_NAMED), page | {"ids": encode(wanted.task_ids).decode()}))
    for span in wanted.task_id_ranges:
        shape = _IS_NUMBER if span.prefix is None else _IS_OF_SERIES
        rows.extend(view.rows(_PARENTS.format(f"{_IN_RANGE} AND {shape}"), page | _values(span)))
    found = {name: (task_id, key) for name, task_id, key in rows}
    return [found[name] for name in sorted(found)[:limit]]


def _values(span: TaskIdRange) -> dict[str, object]:
    return {"prefix": (span.prefix or "").lower(), "digits": span.digits or 1, "start": span.start, "end": span.end}
