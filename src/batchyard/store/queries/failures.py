"""Reads what has failed in a job: tasks, and preparation and release on its nodes."""

from msgspec.json import decode

from batchyard.model.records import JobNodeRecord, JobRecord, TaskRecord
from batchyard.store.queries.view import View

_TASKS = "SELECT record FROM tasks INDEXED BY failed_tasks WHERE job = :job AND result = 'failure' ORDER BY name"
_JOB_NODES = """
    SELECT record FROM visits WHERE job = :job
        AND (json_type(record, '$.preparation.failure') NOTNULL OR json_type(record, '$.release.failure') NOTNULL)
    ORDER BY node
"""


def tasks(view: View, job: JobRecord, limit: int) -> list[TaskRecord]:
    rows = view.rows(f"{_TASKS} LIMIT :limit", {"job": job.key, "limit": limit})
    return [decode(record, type=TaskRecord) for (record,) in rows]


def job_nodes(view: View, job: JobRecord, limit: int) -> list[JobNodeRecord]:
    rows = view.rows(f"{_JOB_NODES} LIMIT :limit", {"job": job.key, "limit": limit})
    return [decode(record, type=JobNodeRecord) for (record,) in rows]
