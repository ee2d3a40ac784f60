"""Finds a job's tasks by their results, words and sweep values, and sorts them.

A page in the order of ids comes from an index. Any other order, and any word, takes one pass over the tasks with the
chosen result, inside SQLite. An index for those would cost every task that is never looked at.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.json import decode

from batchyard.model.records import ENDED, TERMINATED, TIMED_OUT, JobRecord, TaskRecord, TryRecord
from batchyard.model.replies.status import Result
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import Instant
from batchyard.model.usage import Usage
from batchyard.store.queries.text_search import Parameters, commands_of
from batchyard.store.queries.view import View

# The worst first, which is how they sort.
RESULTS = (
    *(Result.FAILED, Result.TIMED_OUT, Result.CANCELLED, Result.RUNNING, Result.PREPARING),
    *(Result.STUCK, Result.WAITING, Result.NOT_RUN, Result.SUCCEEDED),
)
OPERATORS = ("<=", ">=", "!=", "=", "<", ">")

_SPEC = "(SELECT spec FROM task_specs WHERE task_specs.key = tasks.key)"
_VALUE = "coalesce(json_extract(value, '$.value'), '')"


def _field(path: str) -> str:
    return f"json_extract(tasks.record, '$.{path}')"


def _failed_as(result: Result) -> str:
    """The same as `status.of_failure`."""
    said = _field("failure.message")
    return f"""result = 'failure' AND '{result}' = CASE
        WHEN {_field("failure.code")} != '{ENDED}' THEN '{Result.FAILED}'
        WHEN instr({said}, '{TERMINATED}') = 1 THEN '{Result.CANCELLED}'
        WHEN instr({said}, '{TIMED_OUT}') = 1 THEN '{Result.TIMED_OUT}'
        ELSE '{Result.FAILED}' END"""


_LAST_TRY = f"FROM tries WHERE task = tasks.key AND number = {_field('tries')} AND state = 'completed'"
_PEAK = f"json_extract(tries.record, '$.usage[{Usage.__struct_fields__.index('peak_memory')}]')"
_HAS_RUN = "state IN ('running', 'completed')"
_ORDERS = {
    "started": f"CASE WHEN {_HAS_RUN} THEN {_field('start_time')} END",
    "time": f"CASE WHEN {_HAS_RUN} THEN coalesce({_field('end_time')}, :now) - {_field('start_time')} END",
    "memory": f"(SELECT nullif({_PEAK}, 0) {_LAST_TRY})",
    "exit": _field("exit_code"),
    "node": f"CASE WHEN state = 'active' THEN NULL ELSE {_field('node_id')} END",
}
ORDERS = ("id", "state", *_ORDERS)


class ValueTest(NamedTuple):
    variable: str
    operator: str
    value: str


class Word(NamedTuple):
    text: str
    # The result that it names, if any. A task with that result need not have the text.
    result: Result | None = None


@dataclass(frozen=True, kw_only=True)
class TaskSearch:
    job: JobRecord
    now: Instant
    # The result of the job's tasks that are `active`.
    active_result: Result
    result: Result | None = None
    words: Sequence[Word] = ()
    tests: Sequence[ValueTest] = ()
    # Those of the job's sweeps.
    variables: Sequence[str] = ()
    # One of ORDERS or of the variables.
    order: str = "id"
    is_descending: bool = False


class Found(NamedTuple):
    task: TaskRecord
    spec: TaskSpec
    # Only once the task has completed.
    last_try: TryRecord | None


def page(view: View, search: TaskSearch, skip: int, limit: int, total: int | None = None) -> tuple[int, list[Found]]:
    """How many tasks there are, and some of them. A `total` that is already known saves counting."""
    values = Parameters(job=search.job.key, now=search.now, skip=skip)
    found = f"SELECT key, name, {_sort_key(search, values)} AS sort_key FROM {_matching(search, values)}"
    direction = "DESC" if search.is_descending else "ASC"
    # The elements of an array of `sbatch` are named 1, 2 and 10, with no zeros in front.
    is_array = search.job.numbers is not None and search.job.numbers.count > 1
    by_id = ["length(name)", "name"] if is_array else ["name"]
    if search.order == "id":
        order = ", ".join(f"{term} {direction}" for term in by_id)
    else:
        order = ", ".join((f"sort_key {direction} NULLS LAST", *by_id))
    some = f"SELECT key FROM found ORDER BY {order} LIMIT :limit OFFSET :skip"
    if total is None:
        # Used twice, the table is made once.
        sql = f"WITH found AS ({found}) SELECT count(*) FROM found UNION ALL SELECT key FROM ({some})"
        count, *keys = (number for (number,) in view.rows(sql, values | {"limit": limit}))
    else:
        values["limit"] = max(0, min(limit, total - skip))
        count, keys = total, [key for (key,) in view.rows(f"WITH found AS ({found}) {some}", values)]
    return count, _load(view, keys)


def _load(view: View, keys: list[int]) -> list[Found]:
    sql = f"""
        SELECT tasks.record, {_SPEC}, (SELECT tries.record {_LAST_TRY})
        FROM json_each(:keys) AS place CROSS JOIN tasks ON tasks.key = place.value ORDER BY place.key
    """
    return [
        Found(decode(task, type=TaskRecord), decode(spec, type=TaskSpec), last and decode(last, type=TryRecord))
        for task, spec, last in view.rows(sql, {"keys": str(keys)})
    ]


def _matching(search: TaskSearch, values: Parameters) -> str:
    terms, index = ["job = :job"], ""
    if search.result is not None:
        terms.append(_has_result(search, search.result))
        has_failed = search.result in (Result.FAILED, Result.TIMED_OUT, Result.CANCELLED)
        index = f"INDEXED BY {'failed_tasks' if has_failed else 'tasks_by_state'}"
    terms += (_has_word(search, word, values) for word in search.words)
    terms += (_passes(test, values) for test in search.tests)
    return f"tasks {index} WHERE {' AND '.join(f'({term})' for term in terms)}"


def _has_result(search: TaskSearch, result: Result) -> str:
    """It agrees with the tally of the job's status, in which a task that is preparing counts as running."""
    match result:
        case Result.SUCCEEDED:
            return "state = 'completed' AND result = 'success'"
        case Result.FAILED | Result.TIMED_OUT | Result.CANCELLED:
            return _failed_as(result)
        case Result.RUNNING:
            return "state IN ('running', 'preparing')"
        case Result.PREPARING:
            return "state = 'preparing'"
        case search.active_result if search.job.skipped_tasks and result is not Result.NOT_RUN:
            return f"state = 'active' AND {_field('skipped')} IS NOT 1"
        case search.active_result:
            return "state = 'active'"
        case Result.NOT_RUN if search.job.skipped_tasks:
            return f"state = 'active' AND {_field('skipped')}"
    return "state = ''"


def _has_word(search: TaskSearch, word: Word, values: Parameters) -> str:
    texts = [values.contains(text, word.text) for text in ("json_extract(spec, '$.displayName')", commands_of("spec"))]
    if search.variables:
        has_word = values.contains(_VALUE, word.text)
        texts.append(f"EXISTS (SELECT 1 {_settings(search.variables, values)} AND {has_word})")
    terms = [
        *([_has_result(search, word.result)] if word.result else []),
        values.contains("name", word.text),
        f"""EXISTS (
            SELECT 1 FROM task_specs WHERE task_specs.key = tasks.key
                AND CASE WHEN {values.may_contain("spec", word.text)} THEN {" OR ".join(texts)} END
        )""",
    ]
    return " OR ".join(f"({term})" for term in terms)


def _passes(test: ValueTest, values: Parameters) -> str:
    assert test.operator in OPERATORS
    own, given = _as_number(_VALUE), _as_number(values.add(test.value))
    condition = f"{own} {test.operator} {given}"
    if test.operator not in ("=", "!="):
        # To SQLite, any text is greater than any number.
        condition += f" AND (typeof({own}) = 'text') = (typeof({given}) = 'text')"
    return f"EXISTS (SELECT 1 {_settings([test.variable], values, _SPEC)} AND {condition})"


def _sort_key(search: TaskSearch, values: Parameters) -> str:
    if search.order == "id":
        return "NULL"
    if search.order == "state":
        ranks = " ".join(f"WHEN {_has_result(search, result)} THEN {rank}" for rank, result in enumerate(RESULTS))
        return f"CASE {ranks} END"
    return _ORDERS.get(search.order) or f"(SELECT {_as_number(_VALUE)} {_settings([search.order], values, _SPEC)})"


def _settings(variables: Sequence[str], values: Parameters, spec: str = "spec") -> str:
    names = ", ".join(map(values.add, variables))
    return f"FROM json_each({spec}, '$.environmentSettings') WHERE json_extract(value, '$.name') IN ({names})"


def _as_number(text: str) -> str:
    """A number if it reads as one, so that 9 comes before 10, and 1e-3 is 0.001."""
    # The comparison turns its right side into a number only if all of it is one.
    return f"CASE WHEN CAST({text} AS NUMERIC) = {text} THEN CAST({text} AS NUMERIC) ELSE {text} END"
