import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from batchyard.model import records
from batchyard.model.records import Failure, TaskState
from batchyard.model.replies.events import Change, EventKind
from batchyard.model.specs.jobs import JobSpec, JobTemplate, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.schedules import ScheduleSpec, Timetable
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes, Snapshot
from batchyard.model.times import DAY
from batchyard.odata import properties
from batchyard.odata.parser import parse_filter
from batchyard.store.database import IN_MEMORY, Database, StoreError
from batchyard.store.queries.view import Query, View
from batchyard.store.reader import Reader
from batchyard.store.writing import EVENTS_KEPT

TIMES = {"created": 1, "modified": 1, "state_time": 1}
JOB_TABLES = ("jobs", "visits", "tasks", "task_specs", "satisfied", "purges")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "batchyard.db"


@pytest.fixture
def database(path):
    with closing(Database(path)) as database:
        yield database


@pytest.fixture
def committed(path):
    """Runs a query as another connection sees the file."""
    with closing(sqlite3.connect(path)) as connection:
        yield lambda sql: connection.execute(sql).fetchall()


def pool(key, name):
    states = {"state": records.PoolState.ACTIVE, "allocation_state": records.AllocationState.STEADY}
    return records.PoolRecord(key=key, spec=PoolSpec(id=name), allocation_time=1, **states, **TIMES)


def job(key, name):
    spec = JobSpec(id=name, pool_info=PoolInfo(pool_id="pool"))
    return records.JobRecord(key=key, spec=spec, pool_id="pool", state=records.JobState.ACTIVE, **TIMES)


def task(key, job=1, name=None, state=TaskState.ACTIVE, **fields):
    return records.TaskRecord(key=key, job=job, id=name or f"t{key}", state=state, **TIMES, **fields)


def done(key, **fields):
    return task(key, state=TaskState.COMPLETED, **fields)


def with_tasks(*tasks, **others):
    specs = {each.key: TaskSpec(id=each.id, command_line="true") for each in tasks}
    return Changes(tasks={each.key: each for each in tasks}, task_specs=specs, **others)


def whole_job(key, task_keys):
    return with_tasks(
        *(task(number, job=key) if number % 2 else done(number, job=key, expires=number) for number in task_keys),
        jobs={key: job(key, f"job{key}")},
        job_nodes={(key, "n"): records.JobNodeRecord(job=key, pool_id="pool", node_id="n")},
        satisfied={(key, number) for number in task_keys},
    )


def row_counts(committed):
    return {table: committed(f"SELECT count(*) FROM {table}")[0][0] for table in JOB_TABLES}


def test_a_snapshot_after_reopening_holds_every_kind_in_key_order(database, path):
    node = records.NodeRecord(
        id="node-000001",
        pool=2,
        machine="local",
        address="127.0.0.1",
        dedicated=True,
        allocated=1,
        phase=records.NodePhase.UP,
        state=records.NodeState.IDLE,
        state_time=1,
    )
    counters = records.Counters(last_key=9, last_node=1, clock=5)
    machine = records.MachineRecord(name="local", boot="b", address="127.0.0.1")
    job_node = records.JobNodeRecord(job=1, pool_id="z", node_id=node.id)
    order = records.OrderRecord(key=9, kind=records.OrderKind.BOOT, node_id=node.id, directory="")
    changes = with_tasks(task(7), done(6), task(5), counters=counters, machines={"local": machine}, orders={9: order})
    changes.pools = {3: pool(3, "a"), 2: pool(2, "z")}
    changes.nodes, changes.jobs, changes.job_nodes = {node.id: node}, {1: job(1, "j")}, {(1, node.id): job_node}
    database.write(changes)
    database.commit()

    pools, tasks = [pool(2, "z"), pool(3, "a")], [task(5), task(7)]
    with closing(Database(path)) as reopened:
        assert reopened.snapshot() == Snapshot(
            counters, [], [machine], pools, [node], [], [], [], [job(1, "j")], [job_node], [order], []
        )
        assert list(reopened.unfinished_tasks(1)) == tasks
        reopened.write(Changes(pools={2: None}, nodes={node.id: None}, orders={9: None}, tasks={5: done(5)}))
        assert reopened.snapshot() == Snapshot(
            counters, [], [machine], pools[1:], [], [], [], [], [job(1, "j")], [job_node], [], []
        )
        assert list(reopened.unfinished_tasks(1)) == tasks[1:]


def test_schedules_applications_and_certificates_are_kept_until_deleted(database, path):
    template = JobTemplate(pool_info=PoolInfo(pool_id="pool"))
    spec = ScheduleSpec(id="Nightly", schedule=Timetable(recurrence_interval="P1D"), job_specification=template)
    schedule = records.ScheduleRecord(key=1, spec=spec, state=records.ScheduleState.ACTIVE, due=7, **TIMES)
    application = records.ApplicationRecord(id="App", versions={"1": "digest"})
    certificate = records.CertificateRecord(
        thumbprint="ab", thumbprint_algorithm="sha1", state=records.CertificateState.ACTIVE, state_time=1
    )
    database.write(Changes(schedules={1: schedule}, applications={"app": application}, certificates={"c": certificate}))
    database.commit()

    def kept(snapshot):
        return [*snapshot.schedules, *snapshot.applications, *snapshot.certificates]

    with closing(Database(path)) as reopened:
        assert kept(reopened.snapshot()) == [schedule, application, certificate]
        successor = replace(schedule, key=2)
        reopened.write(Changes(schedules={2: successor, 1: None}, applications={"app": None}, certificates={"c": None}))
        assert kept(reopened.snapshot()) == [successor]


def test_the_stays_of_nodes_are_kept_for_ninety_days(database, committed):
    for day in (1, 2, 92):
        stay = records.UsageInterval(node_id="n", pool_id="p", vm_size="local", cores=1, start=0, end=day * DAY)
        database.write(Changes(usage_intervals=[stay]))
    database.commit()
    assert committed("SELECT ended FROM stays ORDER BY 1") == [(2 * DAY,), (92 * DAY,)]


def test_the_writer_sees_its_writes_before_others_do(database, committed):
    database.write(with_tasks(task(2, name="MiXed")))
    assert database.task(1, "mixED") == task(2, name="MiXed")
    assert database.task_spec(2).command_line == "true"
    assert committed("SELECT key FROM tasks") == []
    database.commit()
    assert committed("SELECT typeof(record), json_extract(record, '$.id') FROM tasks") == [("text", "MiXed")]


def test_a_rollback_undoes_every_write_since_the_commit(database):
    database.write(with_tasks(task(2)))
    database.commit()
    database.write(with_tasks(task(3)))
    database.write(Changes(tasks={2: None}))
    database.rollback()
    assert list(database.unfinished_tasks(1)) == [task(2)]


def test_a_spec_reads_as_last_written_or_rolled_back(database):
    database.write(with_tasks(task(2)))
    database.commit()
    original = database.task_spec(2)
    database.write(Changes(task_specs={2: replace(original, command_line="false")}))
    assert database.task_spec(2).command_line == "false"
    database.rollback()
    assert database.task_spec(2) == original


def test_no_changes_open_no_transaction(database):
    database.write(Changes())
    database.purge(10)
    assert not database.has_uncommitted_writes


def test_an_id_can_be_freed_and_taken_again_in_one_write(database):
    database.write(with_tasks(task(4, name="t"), jobs={1: job(1, "kept"), 2: job(2, "j")}, pools={3: pool(3, "p")}))
    database.write(
        Changes(jobs={5: job(5, "J"), 2: None}, pools={6: pool(6, "P"), 3: None}, tasks={7: task(7, name="T"), 4: None})
    )
    snapshot = database.snapshot()
    assert [record.key for record in (*snapshot.jobs, *snapshot.pools, *database.unfinished_tasks(1))] == [1, 5, 6, 7]


def test_a_taken_id_is_an_error_and_its_owner_stays(database):
    database.write(Changes(jobs={1: job(1, "j")}))
    with pytest.raises(StoreError, match="UNIQUE"):
        database.write(Changes(jobs={2: job(2, "J")}))
    assert database.snapshot().jobs == [job(1, "j")]


def test_what_is_made_and_deleted_in_one_write_leaves_no_row(database, committed):
    changes = whole_job(1, range(10, 14))
    changes.jobs[1] = changes.tasks[10] = None
    database.write(changes)
    database.purge(1)
    database.commit()
    assert row_counts(committed) == dict.fromkeys(JOB_TABLES, 0)


def test_a_deleted_job_vanishes_at_once_and_its_rows_go_in_chunks(database, committed):
    database.write(whole_job(2, range(100, 104)))
    database.commit()
    of_the_other_job = row_counts(committed)
    database.write(whole_job(1, range(10, 35)))
    database.write(Changes(jobs={1: None}))

    snapshot = database.snapshot()
    assert {job.key for job in snapshot.jobs} == {job_node.job for job_node in snapshot.job_nodes} == {2}
    assert database.task(1, "t10") is None
    assert database.next_expiry() == 100
    assert [record.key for record in database.expired_tasks(1000, 10)] == [100, 102]

    tasks_left = []
    while database.needs_purge():
        database.purge(10)
        database.commit()
        tasks_left.append(row_counts(committed)["tasks"] - 4)
    assert tasks_left == [15, 5, 0]
    assert row_counts(committed) == of_the_other_job


def test_expiry_covers_the_completed_tasks_whose_files_remain(database):
    first, second, third = (done(key, expires=key, node_id=node) for key, node in [(10, "a"), (20, "a"), (30, "b")])
    database.write(with_tasks(third, first, second, done(5, expires=5, node_id="a", cleaned=True), task(6)))
    assert database.next_expiry() == 10
    assert database.expired_tasks(20, 5) == [first, second]
    assert database.expired_tasks(99, 1) == [first]
    assert [database.last_expiry(node) for node in "abc"] == [20, 30, None]

    database.write(Changes(tasks={10: replace(first, cleaned=True), 20: task(20), 30: None}))
    assert database.next_expiry() is None


def test_failed_tasks_are_the_jobs_completed_ones_with_a_failure(database):
    failure = Failure(code="FailureExitCode", message="")
    failed = [done(key, failure=failure) for key in (4, 5)]
    database.write(with_tasks(done(2), task(3, failure=failure), *failed, done(6, job=9, failure=failure)))
    assert database.failed_tasks(1, 10) == failed
    assert database.failed_tasks(1, 1) == failed[:1]


def test_an_id_of_digits_is_not_a_number(database):
    database.write(Changes(satisfied={(1, "4"), (1, 5)}))
    assert [database.is_satisfied(1, parent) for parent in ("4", 4, "5", 5)] == [True, False, False, True]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(st.integers(-3, 8)), st.integers(-4, 9))
def test_first_unsatisfied_is_the_first_gap(numbers, start):
    decoys = {(job, parent) for number in range(-4, 12) for job, parent in [(2, number), (1, str(number))]}
    with closing(Database(IN_MEMORY)) as database:
        database.write(Changes(satisfied=decoys | {(1, number) for number in numbers}))
        assert database.first_unsatisfied(1, start) == min(set(range(start, 12)) - numbers)


def test_the_oldest_events_are_forgotten_and_the_rest_keep_their_numbers(database, path):
    for last in range(1000, EVENTS_KEPT + 2001, 1000):
        batch = [Change(EventKind.JOB, 1, str(number), "active") for number in range(last - 999, last + 1)]
        database.write(Changes(counters=records.Counters(last_event=last), events=batch))
    database.commit()
    with closing(Reader(path)) as reader, reader.view() as view:
        assert view.last_event() == EVENTS_KEPT + 2000
        for after, following in [(0, 2001), (2000, 2001), (2500, 2501)]:
            event = view.events(after, 1)[0]
            assert (event.number, event.id) == (following, str(following))


@pytest.mark.parametrize("condition", ["state eq 'running'", "executionInfo/result eq 'failure'"])
def test_a_page_of_running_or_failed_tasks_takes_no_more_steps_in_a_larger_job(database, path, condition):
    wanted = task(1, name="z", state=TaskState.RUNNING), done(2, name="zz", failure=Failure(code="", message=""))
    query = Query(limit=10, where=parse_filter(condition, properties.TASKS))

    def steps():
        database.commit()
        with closing(sqlite3.connect(path)) as connection:
            taken = []
            connection.set_progress_handler(lambda: taken.append(None), 1)
            assert len(View(connection).tasks(job(1, "j"), query).items) == 1
            return len(taken)

    database.write(with_tasks(*wanted))
    few = steps()
    database.write(with_tasks(*map(done, range(10, 1000)), *map(task, range(1000, 2000))))
    assert steps() < 2 * few
