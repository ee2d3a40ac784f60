"""Turns a filter into SQL. Only the fixed fragments below become SQL text; every value is a parameter."""

import sqlite3
from collections.abc import Mapping
from typing import TypeAlias

from batchyard.model.specs.pools import PoolSpec
from batchyard.model.times import parse_instant
from batchyard.odata.expressions import AllOf, Comparison, Expression, Operator, Value

# For each filterable property, the SQL that gives its value in the form that a checked filter uses.
Columns: TypeAlias = Mapping[str, str]

_SIGNS = {
    Operator.EQ: "=",
    Operator.NE: "IS NOT",
    Operator.GT: ">",
    Operator.GE: ">=",
    Operator.LT: "<",
    Operator.LE: "<=",
}
_LAST_CHARACTER = "\U0010ffff"


def to_sql(expression: Expression, columns: Columns) -> tuple[str, list[Value]]:
    if isinstance(expression, Comparison):
        column, value = columns[expression.name], expression.value
        if expression.operator is Operator.STARTS_WITH:
            # Unlike LIKE, a range has no wildcards to escape and can use the index.
            return f"({column} >= ? AND {column} < ?)", [value, f"{value}{_LAST_CHARACTER}"]
        return f"{column} {_SIGNS[expression.operator]} ?", [value]
    parts = [to_sql(term, columns) for term in expression.terms]
    joined = (" AND " if isinstance(expression, AllOf) else " OR ").join(sql for sql, _ in parts)
    return f"({joined or 'TRUE'})", [value for _, values in parts for value in values]


def add_functions(connection: sqlite3.Connection) -> None:
    """A spec holds its times as text, which SQLite's own functions would round."""
    connection.create_function("instant", 1, lambda text: text and parse_instant(text), deterministic=True)


def _field(path: str) -> str:
    return f"json_extract(record, '$.{path}')"


def _result(finished: str, failure: str) -> str:
    return f"CASE WHEN {finished} THEN CASE WHEN {_field(failure)} IS NULL THEN 'success' ELSE 'failure' END END"


def _execution(parent: str, path: str) -> dict[str, str]:
    start, end = _field(f"{path}.start_time"), _field(f"{path}.end_time")
    return {
        f"{parent}/state": f"CASE WHEN {end} IS NOT NULL THEN 'completed' WHEN {start} IS NOT NULL THEN 'running' END",
        f"{parent}/startTime": start,
        f"{parent}/endTime": end,
        f"{parent}/exitCode": _field(f"{path}.exit_code"),
        f"{parent}/result": _result(f"{end} IS NOT NULL", f"{path}.failure"),
    }


_RESOURCE = {
    "id": "name",
    "state": _field("state"),
    "creationTime": _field("created"),
    "lastModified": _field("modified"),
    "stateTransitionTime": _field("state_time"),
}

# A record's JSON leaves out each field that has its default.
POOLS: Columns = {
    **_RESOURCE,
    "poolId": "name",
    "allocationState": _field("allocation_state"),
    "allocationStateTransitionTime": _field("allocation_time"),
    "vmSize": f"coalesce({_field('spec.vmSize')}, '{PoolSpec(id='').vm_size}')",
    "enableAutoScale": f"coalesce({_field('spec.enableAutoScale')}, FALSE)",
    "enableInterNodeCommunication": f"coalesce({_field('spec.enableInterNodeCommunication')}, FALSE)",
}
NODES: Columns = {
    "state": _field("state"),
    "stateTransitionTime": _field("state_time"),
    "lastBootTime": _field("boot_time"),
    "allocationTime": _field("allocated"),
    **_execution("startTaskInfo", "start_task_info"),
}
JOBS: Columns = {
    **_RESOURCE,
    "executionInfo/poolId": f"lower({_field('pool_id')})",
    "executionInfo/startTime": _field("created"),
    "executionInfo/endTime": _field("end_time"),
}
SCHEDULES: Columns = {
    **_RESOURCE,
    "executionInfo/endTime": _field("end_time"),
    "schedule/doNotRunUntil": f"instant({_field('spec.schedule.doNotRunUntil')})",
    "schedule/doNotRunAfter": f"instant({_field('spec.schedule.doNotRunAfter')})",
}
CERTIFICATES: Columns = {"state": _field("state"), "stateTransitionTime": _field("state_time")}
TASKS: Columns = {
    **_RESOURCE,
    "state": "state",
    "lastModifiedTime": _field("modified"),
    "executionInfo/startTime": _field("start_time"),
    "executionInfo/endTime": _field("end_time"),
    "executionInfo/exitCode": _field("exit_code"),
    "executionInfo/result": "result",
}
JOB_NODES: Columns = {
    "poolId": f"lower({_field('pool_id')})",
    "nodeId": "node",
    **_execution("jobPreparationTaskExecutionInfo", "preparation"),
    **_execution("jobReleaseTaskExecutionInfo", "release"),
}
