"""Turns the core's changes into SQL statements, each with the rows to run it on."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias, TypeVar

import msgspec

from batchyard.model import ledger
from batchyard.model.records import JobState, TaskRecord, TaskState
from batchyard.model.replies.events import Change
from batchyard.model.store import Changes
from batchyard.model.times import DAY
from batchyard.store.queries import job_search

Statement: TypeAlias = tuple[str, list[tuple[object, ...]]]

_Key = TypeVar("_Key")
_Record = TypeVar("_Record")

EVENTS_KEPT = 100_000
_EVENTS_DROPPED_AT_ONCE = 1000
_USAGE_KEPT = 90 * DAY
_encode = msgspec.json.Encoder().encode
# Unlike REPLACE, this leaves unchanged indexes alone, and fails if a name is taken rather than delete its owner.
_UPDATE = "DO UPDATE SET record = excluded.record"
_PUT_TASK = f"""
    INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (key) {_UPDATE}, state = excluded.state, result = excluded.result, expires = excluded.expires
"""
_KEEP_TEXT = job_search.keeping_text()
_ADD_TO_LEDGER = """
    INSERT INTO ledger VALUES (?, ?, ?, ?, ?) ON CONFLICT (start, user) DO UPDATE SET
        core_seconds = core_seconds + excluded.core_seconds,
        byte_seconds = byte_seconds + excluded.byte_seconds,
        gpu_seconds = gpu_seconds + excluded.gpu_seconds
"""


def statements(changes: Changes) -> Iterator[Statement]:
    """Deletions come first, because an id that they free may come back under a new key."""
    gone_jobs = {key for key, job in changes.jobs.items() if job is None}
    gone_tasks = {key for key, task in changes.tasks.items() if task is None or task.job in gone_jobs}
    yield from _deletions(changes, gone_jobs, gone_tasks)
    yield from _account_rows(changes)
    if changes.schedules or changes.applications or changes.certificates or changes.usage_intervals:
        yield from _rare_rows(changes)
    if changes.users:
        yield "REPLACE INTO users VALUES (?, ?)", [(user.id, _json(user)) for user in changes.users.values()]
    if changes.charges:
        yield _ADD_TO_LEDGER, [*ledger.entries(changes.charges)]
    if changes.discards:
        yield "DELETE FROM discards WHERE key = ?", _deleted(changes.discards)
        yield "INSERT INTO discards VALUES (?, ?)", [(each.key, _json(each)) for each in _kept(changes.discards)]
    yield from _job_contents(changes, gone_jobs, gone_tasks)
    yield from _job_texts(changes)
    if changes.events and changes.counters is not None:
        yield from _events(changes.events, changes.counters.last_event)


def _job_texts(changes: Changes) -> Iterator[Statement]:
    """They come after the tasks, from which they are made. Any change to those is one to their job's counts too."""
    completed = [job.key for job in _kept(changes.jobs) if job.state is JobState.COMPLETED]
    reopened = [job.key for job in _kept(changes.jobs) if job.reopened is not None]
    yield "DELETE FROM job_texts WHERE job = ?", [*_deleted(changes.jobs), *((key,) for key in completed + reopened)]
    yield _KEEP_TEXT, [(key,) for key in completed]


def _events(events: list[Change], last: int) -> Iterator[Statement]:
    yield "INSERT INTO events VALUES (?, ?)", [(last, _json(events))]
    if last // _EVENTS_DROPPED_AT_ONCE != (last - len(events)) // _EVENTS_DROPPED_AT_ONCE:
        yield "DELETE FROM events WHERE last <= ?", [(last - EVENTS_KEPT,)]


def _deletions(changes: Changes, gone_jobs: set[int], gone_tasks: set[int]) -> Iterator[Statement]:
    yield "DELETE FROM machines WHERE name = ?", _deleted(changes.machines)
    yield "DELETE FROM pools WHERE key = ?", _deleted(changes.pools)
    yield "DELETE FROM nodes WHERE id = ?", _deleted(changes.nodes)
    yield "DELETE FROM orders WHERE key = ?", _deleted(changes.orders)
    if gone_jobs:
        yield "DELETE FROM jobs WHERE key = ?", _deleted(changes.jobs)
        yield "DELETE FROM visits WHERE job = ?", _deleted(changes.jobs)
        yield "DELETE FROM job_secrets WHERE job = ?", _deleted(changes.jobs)
        yield "DELETE FROM successors WHERE predecessor = ?", _deleted(changes.jobs)
        yield "INSERT OR IGNORE INTO purges VALUES (?)", _deleted(changes.jobs)
    yield from task_deletions([(key,) for key in gone_tasks])


def task_deletions(keys: list[tuple[object, ...]]) -> Iterator[Statement]:
    yield "DELETE FROM tasks WHERE key = ?", keys
    yield "DELETE FROM task_specs WHERE key = ?", keys
    yield "DELETE FROM tries WHERE task = ?", keys
    yield "DELETE FROM unsaved WHERE task = ?", keys


def _account_rows(changes: Changes) -> Iterator[Statement]:
    if changes.counters is not None:
        yield "REPLACE INTO counters VALUES (1, ?)", [(_json(changes.counters),)]
    yield (
        "REPLACE INTO machines VALUES (?, ?)",
        [(name, _json(machine)) for name, machine in changes.machines.items() if machine],
    )
    yield (
        f"INSERT INTO pools VALUES (?, ?, ?) ON CONFLICT (key) {_UPDATE}",
        [(pool.key, pool.spec.id.lower(), _json(pool)) for pool in _kept(changes.pools)],
    )
    yield (
        f"INSERT INTO nodes VALUES (?, ?, ?) ON CONFLICT (id) {_UPDATE}",
        [(node.id, node.pool, _json(node)) for node in _kept(changes.nodes)],
    )
    yield (
        f"INSERT INTO jobs VALUES (?, ?, ?) ON CONFLICT (key) {_UPDATE}",
        [(job.key, job.spec.id.lower(), _json(job)) for job in _kept(changes.jobs)],
    )
    yield (
        "INSERT OR IGNORE INTO successors SELECT key, ? FROM jobs WHERE key = ?",
        [(job.key, each.key) for job in _kept(changes.jobs) if job.state is JobState.COMPLETED for each in job.awaits],
    )
    yield "REPLACE INTO orders VALUES (?, ?)", [(order.key, _json(order)) for order in _kept(changes.orders)]


def _rare_rows(changes: Changes) -> Iterator[Statement]:
    yield "DELETE FROM schedules WHERE key = ?", _deleted(changes.schedules)
    yield (
        f"INSERT INTO schedules VALUES (?, ?, ?) ON CONFLICT (key) {_UPDATE}",
        [(schedule.key, schedule.spec.id.lower(), _json(schedule)) for schedule in _kept(changes.schedules)],
    )
    for table, records in (("applications", changes.applications), ("certificates", changes.certificates)):
        yield f"DELETE FROM {table} WHERE name = ?", _deleted(records)
        yield f"REPLACE INTO {table} VALUES (?, ?)", [(name, _json(kept)) for name, kept in records.items() if kept]
    yield "DELETE FROM stays WHERE ended < ?", [(each.end - _USAGE_KEPT,) for each in changes.usage_intervals[:1]]
    yield "INSERT INTO stays VALUES (?, ?)", [(each.end, _json(each)) for each in changes.usage_intervals]


def _job_contents(changes: Changes, gone_jobs: set[int], gone_tasks: set[int]) -> Iterator[Statement]:
    yield _PUT_TASK, [_task_row(task) for task in _kept(changes.tasks) if task.key not in gone_tasks]
    if tasks := [task for task in _kept(changes.tasks) if _may_have_left_files(task) and task.key not in gone_tasks]:
        yield "DELETE FROM unsaved WHERE task = ?", [(task.key,) for task in tasks]
        copies = [(task.key, copy.machine) for task in tasks for copy in task.private.unsaved]
        yield "INSERT OR IGNORE INTO unsaved VALUES (?, ?)", [*copies]
    yield (
        "REPLACE INTO task_specs VALUES (?, ?)",
        [(key, _json(spec)) for key, spec in changes.task_specs.items() if key not in gone_tasks],
    )
    yield (
        "INSERT INTO tries VALUES (?, ?, ?)",
        [(each.task, each.number, _json(each)) for each in changes.tries if each.task not in gone_tasks],
    )
    yield (
        "INSERT INTO job_secrets VALUES (?, ?)",
        [(job, _json(secrets)) for job, secrets in changes.job_secrets.items() if job not in gone_jobs],
    )
    yield (
        f"INSERT INTO visits VALUES (?, ?, ?) ON CONFLICT (job, node) {_UPDATE}",
        [(job, node, _json(job_node)) for (job, node), job_node in changes.job_nodes.items() if job not in gone_jobs],
    )
    yield (
        "INSERT OR IGNORE INTO satisfied VALUES (?, ?)",
        [(job, parent) for job, parent in changes.satisfied if job not in gone_jobs],
    )


def _may_have_left_files(task: TaskRecord) -> bool:
    """A first try that runs keeps its machine anyway, so a sweep whose tasks leave nothing writes no row."""
    has_had_directory = bool(task.private.machines or task.private.generation)
    return has_had_directory and (task.state is not TaskState.RUNNING or task.tries > 1)


def _task_row(task: TaskRecord) -> tuple[object, ...]:
    result = expires = None
    if task.state is TaskState.COMPLETED:
        result, expires = "failure" if task.failure else "success", None if task.cleaned else task.expires
    return task.key, task.job, task.id.lower(), task.state.value, result, expires, _json(task)


def _deleted(records: Mapping[_Key, object]) -> list[tuple[object, ...]]:
    return [(key,) for key, record in records.items() if record is None]


def _kept(records: Mapping[_Key, _Record | None]) -> list[_Record]:
    return [record for record in records.values() if record is not None]


def _json(record: object) -> str:
    return _encode(record).decode()
