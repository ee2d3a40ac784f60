"""The queries behind reading logs: first those of the database of logs, then those of the scheduler's."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec import msgpack
from msgspec.json import decode

from batchyard.model.protocol.log_shipping import Chunk
from batchyard.model.protocol.readings import Interval
from batchyard.model.records import JobNodeRecord, TaskRecord
from batchyard.model.specs.tasks import TaskSpec
from batchyard.store.logs import EntryKind
from batchyard.store.queries.view import View

_MOST_ENTRIES = 1000
_OF_STREAM = "FROM entries WHERE log = :log AND kind = :kind"


class Log(NamedTuple):
    key: int
    job: int
    task: int
    number: int
    part: str
    node: str
    machine: str
    launch: int
    stdout_base: int
    stderr_base: int
    stdout_size: int
    stderr_size: int
    ended: bool

    def base(self, stream: int) -> int:
        return self.stdout_base if stream == EntryKind.STDOUT else self.stderr_base

    def size(self, stream: int) -> int:
        return self.stdout_size if stream == EntryKind.STDOUT else self.stderr_size


class LogEntry(NamedTuple):
    position: int
    kind: int
    start: int
    afresh: bool
    data: bytes
    log: Log


_LOG = ", ".join(f"logs.{name}" for name in Log._fields)


def last_position(logs: View) -> int:
    rows = logs.rows("SELECT seq FROM sqlite_sequence WHERE name = 'entries'", {})
    return int(rows[0][0]) if rows else 0


def entries(logs: View, job: int, after: int, most_bytes: int) -> list[LogEntry]:
    """The job's next entries, in the order in which they arrived."""
    values = {"job": job, "after": after, "limit": _MOST_ENTRIES}
    sql = "SELECT position, length(data) FROM entries WHERE job = :job AND position > :after ORDER BY 1 LIMIT :limit"
    values["last"] = _last_within(logs.rows(sql, values), most_bytes)
    sql = f"""SELECT position, kind, start, afresh, data, {_LOG} FROM entries JOIN logs ON logs.key = log
              WHERE entries.job = :job AND position > :after AND position <= :last ORDER BY position"""
    return [LogEntry(row[0], row[1], row[2], bool(row[3]), row[4], Log(*row[5:])) for row in logs.rows(sql, values)]


def entry_start(logs: View, log: int, stream: int, offset: int) -> int | None:
    """Where the entry begins that holds `offset`, or else the first beyond it. This reads none of their bytes."""
    values = {"log": log, "kind": stream, "offset": offset}
    holder = f"SELECT start, start + length(data) {_OF_STREAM} AND start <= :offset ORDER BY start DESC LIMIT 1"
    starts: list[int] = [start for start, end in logs.rows(holder, values) if end > offset]
    return starts[0] if starts else logs.rows(f"SELECT min(start) {_OF_STREAM} AND start > :offset", values)[0][0]


def chunk_at(logs: View, log: int, stream: int, offset: int, length: int) -> Chunk | None:
    """Up to so many bytes without a gap: from `offset`, or from the first that is stored beyond it."""
    if (first := entry_start(logs, log, stream, offset)) is None:
        return None
    start = max(offset, first)
    values = {"log": log, "kind": stream, "first": first, "end": start + length, "limit": _MOST_ENTRIES}
    sql = f"SELECT start, afresh, data {_OF_STREAM} AND start >= :first AND start < :end ORDER BY start LIMIT :limit"
    (first, afresh, data), *others = logs.rows(sql, values)
    joined = bytearray(data)
    for next_start, next_is_afresh, data in others:
        if next_is_afresh or next_start != first + len(joined):
            break
        joined += data
    return Chunk(stream, start, bytes(joined[start - first :][:length]), afresh=bool(afresh) and start == first)


def longer_than(logs: View, size: int, machine: str) -> list[Log]:
    sql = f"SELECT {_LOG} FROM logs WHERE machine = :machine AND max(stdout_size, stderr_size) > :size"
    return [Log(*row) for row in logs.rows(sql, {"machine": machine, "size": size})]


def gaps(logs: View, log: int, stream: int) -> list[tuple[int, int]]:
    """The start and the end of each stretch that is missing between a stream's entries."""
    rows = logs.rows(f"SELECT start, length(data) {_OF_STREAM} ORDER BY start", {"log": log, "kind": stream})
    return [(start + size, later) for (start, size), (later, _) in pairwise(rows) if start + size < later]


def log_by_key(logs: View, job: int, key: int) -> Log | None:
    rows = logs.rows(f"SELECT {_LOG} FROM logs WHERE key = :key AND job = :job", {"job": job, "key": key})
    return Log(*rows[0]) if rows else None


def logs_of_try(logs: View, job: int, task: int, number: int) -> list[Log]:
    """A gang's are in the order of their ranks."""
    sql = f"SELECT {_LOG} FROM logs WHERE job = :job AND task = :task AND number = :number ORDER BY length(part), part"
    return [Log(*row) for row in logs.rows(sql, {"job": job, "task": task, "number": number})]


def history(logs: View, log: int) -> tuple[Interval, ...]:
    rows = logs.rows("SELECT intervals FROM histories WHERE log = :log", {"log": log})
    return msgpack.decode(rows[0][0], type=tuple[Interval, ...]) if rows else ()


def logs_of_steps(logs: View, job: int) -> dict[str, list[Log]]:
    """Those of preparation and release by their part, oldest first."""
    found: dict[str, list[Log]] = {}
    for row in logs.rows(f"SELECT {_LOG} FROM logs WHERE job = :job AND task = 0 ORDER BY number", {"job": job}):
        found.setdefault(Log(*row).part, []).append(Log(*row))
    return found


def try_before(logs: View, job: int, task: int, number: int) -> int:
    """The latest earlier one that has a log, or 0."""
    sql = "SELECT max(number) FROM logs WHERE job = :job AND task = :task AND number < :number"
    return logs.rows(sql, {"job": job, "task": task, "number": number})[0][0] or 0


def existing_jobs(view: View, keys: Iterable[int]) -> set[int]:
    return {key for key in keys if view.rows("SELECT 1 FROM jobs WHERE key = :key", {"key": key})}


def task_by_key(view: View, key: int) -> TaskRecord | None:
    rows = view.rows("SELECT record FROM tasks WHERE key = :key", {"key": key})
    return decode(rows[0][0], type=TaskRecord) if rows else None


def member_labels(view: View, task: int) -> list[str]:
    """By rank, such as worker:0."""
    specs = view.rows("SELECT spec FROM task_specs WHERE key = :key", {"key": task})
    parts = decode(specs[0][0], type=TaskSpec).parts() if specs else ()
    return [f"{part.role.name}:{part.role_index}" for part in parts]


def tasks_after(view: View, job: int, name: str, limit: int) -> list[TaskRecord]:
    sql = "SELECT record FROM tasks WHERE job = :job AND name > :name ORDER BY name LIMIT :limit"
    return [decode(record, type=TaskRecord) for (record,) in view.rows(sql, {"job": job, "name": name, "limit": limit})]


def job_nodes(view: View, job: int) -> list[JobNodeRecord]:
    rows = view.rows("SELECT record FROM visits WHERE job = :job ORDER BY node", {"job": job})
    return [decode(record, type=JobNodeRecord) for (record,) in rows]


def machines_of(view: View, job: int) -> set[str | None]:
    """Those that the job has run on. None stands for those whose nodes have been removed."""
    sql = """SELECT DISTINCT json_extract(nodes.record, '$.machine')
             FROM visits LEFT JOIN nodes ON nodes.id = visits.node WHERE job = :job"""
    return {machine for (machine,) in view.rows(sql, {"job": job})}


def may_return(view: View, machine: str) -> bool:
    sql = "SELECT 1 FROM machines WHERE name = :name"
    return bool(view.rows(sql, {"name": machine}))


def _last_within(sizes: list[tuple[int, int]], most_bytes: int) -> int:
    """The position with which so many bytes are reached, or else the last."""
    for position, size in sizes:
        if (most_bytes := most_bytes - size) <= 0:
            return position
    return sizes[-1][0] if sizes else 0
