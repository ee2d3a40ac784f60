"""Reads the records of a task's tries."""

from msgspec.json import decode

from batchyard.model.records import TaskRecord, TryRecord
from batchyard.store.queries.view import View


def of_task(view: View, task: TaskRecord, after: int = 0, limit: int = -1) -> list[TryRecord]:
    """Those that have ended, oldest first, from the first whose number is beyond `after`."""
    sql = "SELECT record FROM tries WHERE task = :task AND number > :after ORDER BY number LIMIT :limit"
    rows = view.rows(sql, {"task": task.key, "after": after, "limit": limit})
    return [decode(record, type=TryRecord) for (record,) in rows]
