"""The real database, and a copy of all that it has committed."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import groupby, product

import msgspec

from batchyard.model.records import (
    DiscardRecord,
    JobNodeRecord,
    JobRecord,
    MachineRecord,
    NodeRecord,
    OrderKind,
    OrderRecord,
    PoolRecord,
    ScheduleRecord,
    TaskRecord,
    TryRecord,
    UserRecord,
)
from batchyard.model.specs.tasks import TaskSpec
from batchyard.store.database import IN_MEMORY, Database


@dataclass
class View:
    """Records by the keys that `Changes` uses."""

    machines: dict
    pools: dict
    nodes: dict
    jobs: dict
    job_nodes: dict
    orders: dict
    tasks: dict
    specs: dict
    schedules: dict
    tries: dict
    discards: dict
    users: dict

    def pool_of(self, job):
        return self._pools_by_name.get(job.pool_id.lower())

    def nodes_of(self, pool):
        return [node for node in self.nodes.values() if node.pool == pool.key]

    def tasks_of(self, job):
        return self._tasks_by_job.get(job.key, [])

    def tries_of(self, task):
        return self._tries_by_task.get(task.key, [])

    def tasks_changed_since(self, before):
        """Each with its earlier form, or None. A record that reads the same is the same object, while it is cached."""
        if self.tasks is before.tasks:
            return []
        return [(task, old) for key, task in self.tasks.items() if (old := before.tasks.get(key)) is not task]

    @cached_property
    def _pools_by_name(self):
        return {pool.spec.id.lower(): pool for pool in self.pools.values()}

    @cached_property
    def _tasks_by_job(self):
        by_job = {}
        for task in self.tasks.values():
            by_job.setdefault(task.job, []).append(task)
        return by_job

    @cached_property
    def _tries_by_task(self):
        return {task: list(tries) for task, tries in groupby(self.tries.values(), lambda record: record.task)}

    @cached_property
    def allocations(self):
        """The orders that hold slots, oldest first."""
        kinds = OrderKind.TASK, OrderKind.ALLOCATION, OrderKind.UPLOAD
        return [order for order in self.orders.values() if order.kind in kinds and not order.prefetch]

    @cached_property
    def prefetch(self):
        return [order for order in self.orders.values() if order.prefetch]


# By field of the view: the type of its records, and the table and columns that they come from.
_SOURCES = {
    "machines": (MachineRecord, "machines", "name, record"),
    "pools": (PoolRecord, "pools", "key, record"),
    "nodes": (NodeRecord, "nodes", "id, record"),
    "jobs": (JobRecord, "jobs", "key, record"),
    "job_nodes": (JobNodeRecord, "visits", "rowid, record"),
    "orders": (OrderRecord, "orders", "key, record"),
    "tasks": (TaskRecord, "tasks", "key, record"),
    "specs": (TaskSpec, "task_specs", "key, spec"),
    "schedules": (ScheduleRecord, "schedules", "key, record"),
    "tries": (TryRecord, "tries", "task << 20 | number, record"),
    "discards": (DiscardRecord, "discards", "key, record"),
    "users": (UserRecord, "users", "id, record"),
}
_FIELDS = {table: field for field, (_, table, _) in _SOURCES.items()} | {"purges": "tasks"}


class Store(Database):
    """SQLite itself tells which tables were written to, and only those are read again."""

    def __init__(self):
        super().__init__(IN_MEMORY)
        self._view, self._written = View(*({} for _ in _SOURCES)), set()
        self._connection.create_function("written", 1, self._written.add)
        for (table, field), verb in product(_FIELDS.items(), ("INSERT", "UPDATE", "DELETE")):
            self._query(
                f"CREATE TEMP TRIGGER {table}_{verb} AFTER {verb} ON {table} BEGIN SELECT written('{field}'); END"
            )

    def view(self):
        assert not self.has_uncommitted_writes
        if self._written:
            self._view = replace(self._view, **{field: self._read(field) for field in self._written})
            self._written.clear()
        return self._view

    def tables_in_use(self):
        tables = self._query("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in tables if self._query(f"SELECT 1 FROM {name} LIMIT 1")}

    def _read(self, field):
        kind, table, columns = _SOURCES[field]
        live = "WHERE job NOT IN purges" if table == "tasks" else ""
        decode = _decoder(kind)
        records = {key: decode(text) for key, text in self._query(f"SELECT {columns} FROM {table} {live} ORDER BY 1")}
        return (
            {(job_node.job, job_node.node_id): job_node for job_node in records.values()}
            if table == "visits"
            else records
        )


@cache
def _decoder(kind):
    return lru_cache(maxsize=1024)(msgspec.json.Decoder(kind).decode)
