"""Reads what the tasks of a job have left, and whose outputs a task is given."""

from collections.abc import Iterator

from msgspec.json import decode, encode

from batchyard.model.records import FileTally, JobRecord
from batchyard.model.specs.tasks import Dependencies, TaskIdRange
from batchyard.model.times import Instant
from batchyard.store.queries.view import View

_PARENTS = "SELECT name, json_extract(record, '$.id') FROM tasks WHERE job = :job AND {} ORDER BY name LIMIT :limit"
_NAMED = "name > :after AND name IN (SELECT lower(value) FROM json_each(:ids))"
# The bounds are for the index: a colon is the next character after the digits.
_IN_RANGE = """
    name > max(:after, :prefix) AND name < :prefix || ':'
    AND CAST(substr(name, length(:prefix) + 1) AS INTEGER) BETWEEN :start AND :end
"""
_IS_NUMBER = "name GLOB '[-0-9]*' AND name != '-' AND substr(name, 2) NOT GLOB '*[^0-9]*'"
_IS_OF_SERIES = "name = :prefix || printf('%0*d', :digits, CAST(substr(name, length(:prefix) + 1) AS INTEGER))"


def tallies(view: View, job: JobRecord) -> Iterator[tuple[str, FileTally, Instant | None]]:
    """Of the tasks whose files were collected: the id, the tally, and when the directory is due for removal."""
    sql = """
        SELECT json_extract(record, '$.id'), json_extract(record, '$.private.tally') AS files, expires FROM tasks
        WHERE job = :job AND files IS NOT NULL ORDER BY name
    """
    for task_id, files, expires in view.rows(sql, {"job": job.key}):
        yield task_id, decode(files, type=FileTally), expires


def task_ids(view: View, job: JobRecord) -> list[str]:
    sql = "SELECT json_extract(record, '$.id') FROM tasks WHERE job = :job"
    return [task_id for (task_id,) in view.rows(sql, {"job": job.key})]


def parents(view: View, job: JobRecord, wanted: Dependencies, after: str, limit: int) -> list[str]:
    """The ids of the first tasks beyond `after` that the dependencies mean, in the order of their lower case."""
    page = {"job": job.key, "after": after, "limit": limit}
    found = dict(view.rows(_PARENTS.format(_NAMED), page | {"ids": encode(wanted.task_ids).decode()}))
    for span in wanted.task_id_ranges:
        shape = _IS_NUMBER if span.prefix is None else _IS_OF_SERIES
        found.update(view.rows(_PARENTS.format(f"{_IN_RANGE} AND {shape}"), page | _values(span)))
    return [found[name] for name in sorted(found)[:limit]]


def _values(span: TaskIdRange) -> dict[str, object]:
    return {"prefix": (span.prefix or "").lower(), "digits": span.digits or 1, "start": span.start, "end": span.end}
