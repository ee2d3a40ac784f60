"""On every list, a filter run as SQL picks exactly the items whose rendered form satisfies it."""

import functools
from contextlib import closing
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.api.render import jobs, nodes, pools, schedules, tasks
from batchyard.model.records import (
    AllocationState,
    Execution,
    Failure,
    JobNodeRecord,
    JobRecord,
    JobState,
    NodePhase,
    NodeRecord,
    NodeState,
    PoolRecord,
    PoolState,
    ScheduleRecord,
    ScheduleState,
    TaskRecord,
    TaskState,
)
from batchyard.model.specs.jobs import JobSpec, JobTemplate, PoolInfo, PreparationTask, ReleaseTask
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.schedules import ScheduleSpec, Timetable
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes
from batchyard.model.times import format_instant, parse_instant
from batchyard.odata import properties
from batchyard.odata.expressions import Operator, matches
from batchyard.odata.parser import DEEPEST_NESTING, LONGEST_FILTER, parse_filter
from batchyard.odata.properties import PropertyType
from batchyard.store.database import Database
from batchyard.store.queries.view import Query
from batchyard.store.reader import Reader

IDS = ["a", "A-1", "a_1", "Ab", "ab1", "b", "B-2", "ba", "c", "0", "_", "Zz", "local", "node-1", "node-2", "x9"]
HOSTILE = ["", "%", "a%", "_", "'", "a' OR '1'='1", "'); DROP TABLE tasks; --", "?", "a\0", "é", "\U0010ffff"]
TIMES = [parse_instant("2030-01-01") + ticks for ticks in (0, 1, 10_000_000)]
EXIT_CODES = [0, 1, 137]
FAILURE = Failure(code="FailureExitCode", message="")
OWNER = 1


def times(pick, *names):
    return {name: pick(TIMES) for name in names}


def ending(pick):
    return {"end_time": pick(TIMES), "exit_code": pick([None, *EXIT_CODES]), "failure": pick([None, FAILURE])}


def execution(pick):
    return pick([None, Execution(start_time=pick(TIMES)), Execution(start_time=pick(TIMES), **ending(pick))])


def add_one_of_each(changes, key, name, pick):
    def life(states):
        return {"key": key, "state": pick(list(states)), **times(pick, "created", "modified", "state_time")}

    pool = PoolSpec(
        id=name,
        vm_size=pick(["local", "b"]),
        enable_inter_node_communication=pick([False, True]),
        enable_auto_scale=pick([False, True]),
    )
    changes.pools[key] = PoolRecord(
        spec=pool, allocation_state=pick(list(AllocationState)), allocation_time=pick(TIMES), **life(PoolState)
    )
    node = name.lower()
    changes.nodes[node] = NodeRecord(
        id=node,
        pool=OWNER,
        machine="local",
        address="",
        dedicated=True,
        phase=NodePhase.UP,
        state=pick(list(NodeState)),
        boot_time=pick([None, *TIMES]),
        start_task_info=execution(pick),
        **times(pick, "allocated", "state_time"),
    )
    job = JobSpec(
        id=name,
        pool_info=PoolInfo(pool_id=pick(IDS)),
        job_preparation_task=PreparationTask(command_line="true"),
        job_release_task=ReleaseTask(command_line="true"),
    )
    changes.jobs[key] = JobRecord(spec=job, pool_id=pick(IDS), end_time=pick([None, *TIMES]), **life(JobState))
    bounds = [None, *map(format_instant, TIMES)]
    schedule = ScheduleSpec(
        id=name,
        schedule=Timetable(do_not_run_until=pick(bounds), do_not_run_after=pick(bounds)),
        job_specification=JobTemplate(pool_info=job.pool_info),
    )
    changes.schedules[key] = ScheduleRecord(spec=schedule, end_time=pick([None, *TIMES]), **life(ScheduleState))
    task = life(TaskState)
    task |= ending(pick) if task["state"] is TaskState.COMPLETED else {}
    changes.tasks[key] = TaskRecord(job=OWNER, id=name, start_time=pick([None, *TIMES]), **task)
    changes.task_specs[key] = TaskSpec(id=name, command_line="true")
    changes.job_nodes[OWNER, node] = JobNodeRecord(
        job=OWNER, pool_id=pick(IDS), node_id=node, preparation=execution(pick), release=execution(pick)
    )


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    path, changes, pick = tmp_path_factory.mktemp("filters") / "test.db", Changes(), Random(1).choice
    for key, name in enumerate([*IDS, *(f"{name}-x" for name in IDS)], start=OWNER):
        add_one_of_each(changes, key, name, pick)
    with closing(Database(path)) as database:
        database.write(changes)
        database.commit()
        with closing(Reader(path)) as reader, reader.view() as opened:
            yield opened


def sources(view):
    """For each list: its properties, how to fetch a page, and how to show an item."""
    pool, job = view.pool(IDS[0]), view.job(IDS[0])
    return {
        "pools": (properties.POOLS, view.pools, lambda item: pools.pool("", item)),
        "nodes": (properties.NODES, functools.partial(view.nodes, pool), lambda item: nodes.node("", pool, item, [])),
        "nodecounts": (properties.NODE_COUNTS, view.pools, lambda item: {"poolId": item.spec.id}),
        "schedules": (properties.SCHEDULES, view.schedules, lambda item: schedules.schedule("", item)),
        "jobs": (properties.JOBS, view.jobs, lambda item: jobs.job("", item)),
        "tasks": (properties.TASKS, functools.partial(view.tasks, job), lambda item: tasks.task("", "a", *item)),
        "job_nodes": (
            properties.JOB_NODES,
            functools.partial(view.prepared_job_nodes, job),
            lambda item: jobs.job_node("", job.spec, item),
        ),
    }


def shown_value(item, name, kind):
    for step in name.replace("lastModifiedTime", "lastModified").split("/"):
        item = (item or {}).get(step)
    if item is None or kind in (PropertyType.INTEGER, PropertyType.FLAG):
        return item
    return parse_instant(item) if kind is PropertyType.TIME else item.lower()


def literals(rules):
    if rules.kind is PropertyType.TIME:
        return [f"datetime'{format_instant(time)}'" for time in TIMES]
    if rules.kind is PropertyType.TEXT:
        texts = [choice.title() for choice in rules.choices] or [*IDS, *HOSTILE]
        return ["'" + text.replace("'", "''") + "'" for text in texts]
    return ["true", "false"] if rules.kind is PropertyType.FLAG else EXIT_CODES


def comparisons(table):
    return [
        f"startswith({name},{literal})" if operator is Operator.STARTS_WITH else f"{name} {operator} {literal}"
        for name, rules in table.items()
        for operator in rules.operators
        for literal in literals(rules)
    ]


@functools.cache
def all_items(view, name):
    """Each item of a list, with the value that its rendered form has for each property."""
    table, fetch, show = sources(view)[name]
    shown = [(item, show(item)) for item in fetch(Query(limit=100)).items]
    return [(item, {key: shown_value(body, key, rules.kind) for key, rules in table.items()}) for item, body in shown]


def check_agreement(view, name, text, page_size=100):
    table, fetch, _ = sources(view)[name]
    where = parse_filter(text, table)
    found, after = [], ""
    while after is not None:
        page = fetch(Query(limit=page_size, where=where, after=after))
        found, after = found + page.items, page.resume
    assert found == [item for item, values in all_items(view, name) if matches(where, values)], text
    return len(found)


LISTS = ["pools", "nodes", "nodecounts", "schedules", "jobs", "tasks", "job_nodes"]


@pytest.mark.parametrize("name", LISTS)
def test_every_property_and_operator_agrees_with_what_is_shown(view, name):
    table, _, _ = sources(view)[name]
    for property_name, rules in table.items():
        counts = {check_agreement(view, name, text) for text in comparisons({property_name: rules})}
        assert max(counts) > 0, f"the data never satisfies {property_name}"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(data=st.data(), name=st.sampled_from(LISTS), page_size=st.integers(1, 40))
def test_any_combination_agrees_at_any_page_size(view, data, name, page_size):
    table, _, _ = sources(view)[name]

    def combine(terms):
        return st.builds("({} {} {})".format, terms, st.sampled_from(["and", "or"]), terms)

    filters = st.recursive(st.sampled_from(comparisons(table)), combine, max_leaves=6)
    check_agreement(view, name, data.draw(filters), page_size)


def test_the_longest_and_deepest_filters_fit_sqlite(view):
    term, levels = "jobReleaseTaskExecutionInfo/result eq 'success'", DEEPEST_NESTING
    deepest = f"{term} or (" * levels + term + ")" * levels
    longest = "id eq''or " * (LONGEST_FILTER // 10 - 1) + "id eq 'a'"
    assert check_agreement(view, "job_nodes", deepest) > 0
    assert check_agreement(view, "tasks", longest) == 1
