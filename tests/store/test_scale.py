"""What a task costs in a large account, counted in bytes and in SQLite's steps."""

import gc
import tracemalloc
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from batchyard.core.jobs import job_operations, job_retry, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.scheduler import Core, tick
from batchyard.model.conditions import Conditions
from batchyard.model.records import JobNodeRecord, Numbers, TaskRecord, TaskState
from batchyard.model.specs.jobs import JobRetry, JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes
from batchyard.model.times import DAY, UNLIMITED
from batchyard.store import writing
from batchyard.store.database import IN_MEMORY, Database
from batchyard.store.queries import queue
from batchyard.store.queries.queue import JobSearch
from batchyard.store.queries.view import Query, View

NOW = 20_000 * DAY
MANY = 3000
# A million tasks must fit in 250 MB, with the rest of the server and the allocator's slack.
BYTES_PER_TASK = 160


class Account:
    """The core on its database, with one job and no pool."""

    def __init__(self, database):
        self.database = database
        self.restart()
        self.core.state.unit_of_work.counters.last_key = 1000
        self.do(job_operations.add_job, JobSpec(id="job", pool_info=PoolInfo(pool_id="pool")))
        self.job = self.core.state.job("job").record

    def restart(self):
        self.core = Core(self.database, {})
        self.do(tick)

    def do(self, operation, *arguments):
        self.core.apply(NOW, operation, *arguments)
        self.core.flush()
        self.database.commit()

    def queue(self, numbers):
        for first in numbers[::100]:
            self.do(
                task_operations.add_tasks,
                "job",
                [TaskSpec(id=f"t{first + n}", command_line="true") for n in range(100)],
            )

    def store_finished(self, keys, job=None):
        fields = {"job": job or self.job.key, "created": 1, "modified": 1, "state_time": 1}
        done = {
            k: TaskRecord(key=k, id=f"d{k}", state=TaskState.COMPLETED, expires=NOW + k + DAY, **fields) for k in keys
        }
        self.database.write(Changes(tasks=done))

    def steps(self, work, *arguments):
        taken = []
        self.database._connection.set_progress_handler(lambda: taken.append(None), 1)
        work(*arguments)
        self.database._connection.set_progress_handler(None, 1)
        return len(taken)


@pytest.fixture
def account():
    with closing(Database(IN_MEMORY)) as database:
        yield Account(database)


@contextmanager
def traced():
    """With the collector off, so that only what is freed at once counts as freed."""
    gc.disable()
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_queued_task_is_small_and_nothing_for_the_collector_to_visit(account):
    account.queue(range(100))
    with traced():
        objects = len(gc.get_objects())
        account.queue(range(100, 100 + MANY))
        assert tracemalloc.get_traced_memory()[0] < MANY * BYTES_PER_TASK
        assert len(gc.get_objects()) - objects < MANY / 10


def test_a_restart_never_needs_more_memory_than_adding_did(account):
    account.queue(range(MANY))
    account.restart()
    with traced():
        account.restart()
        assert tracemalloc.get_traced_memory()[1] < MANY * BYTES_PER_TASK
    assert len(account.core.state.job("job").tasks) == MANY


def test_a_cancelled_sweep_that_is_retried_stays_small(account):
    account.do(pool_operations.add_pool, PoolSpec(id="pool"))
    account.queue(range(MANY))
    account.do(job_operations.terminate_job, "job", "UserTerminate", False, Conditions())
    with traced():
        account.do(job_retry.retry_all, "job", JobRetry(), "")
        assert tracemalloc.get_traced_memory()[0] < MANY * BYTES_PER_TASK
    assert len(account.core.state.job("job").tasks) == MANY


def test_a_deleted_job_that_has_been_on_a_node_frees_its_tasks_at_once(account):
    job_node = JobNodeRecord(job=account.job.key, pool_id="pool", node_id="gone")
    account.database.write(Changes(job_nodes={(job_node.job, job_node.node_id): job_node}))
    account.restart()
    account.queue(range(100))
    with traced():
        account.queue(range(100, 100 + MANY))
        held = tracemalloc.get_traced_memory()[0]
        account.do(job_operations.delete_job, "job", False, Conditions())
        assert tracemalloc.get_traced_memory()[0] < held / 10


def test_adding_and_paging_take_no_more_steps_in_a_long_queue(account):
    def page():
        assert len(View(account.database._connection).tasks(account.job, Query(limit=50)).items) == 50

    # Lookups in an empty table end early.
    account.queue(range(100))
    adding, paging = account.steps(account.queue, range(100, 200)), account.steps(page)
    account.queue(range(200, MANY))
    assert account.steps(account.queue, range(MANY, MANY + 100)) < 1.1 * adding
    assert account.steps(page) < 1.1 * paging


def test_finding_jobs_takes_no_more_steps_among_many_that_have_finished(account):
    def finished(keys):
        def record(key):
            spec = replace(account.job.spec, id=str(2 * key), display_name=f"name-{key}")
            numbers = Numbers(first=2 * key, count=2, first_task=0)
            return replace(account.job, key=key, spec=spec, end_time=key, numbers=numbers)

        account.database.write(Changes(jobs={key: record(key) for key in keys}))

    searches = {
        JobSearch(since=UNLIMITED, owners=(0,), pools=("pool",)): [account.job.key],
        JobSearch(since=NOW, until=NOW + DAY): [account.job.key],
        JobSearch(ids=("4001", "4002")): [2000, 2001],
        JobSearch(name="name-2000"): [2000],
    }

    def find():
        view = View(account.database._connection)
        assert [queue.job_keys(view, search, 0, 10) for search in searches] == list(searches.values())

    finished(range(2000, 2003))
    few = account.steps(find)
    finished(range(2003, 2003 + MANY))
    assert account.steps(find) <= few


def test_a_restart_reads_no_finished_task(account):
    account.store_finished(range(2000, 2010))
    few = account.steps(account.restart)
    account.store_finished(range(2010, 2010 + MANY))
    assert account.steps(account.restart) < 1.1 * few


def test_the_rows_of_a_deleted_job_do_not_slow_the_search_for_the_next_expiry(account):
    account.store_finished([90_000])
    account.store_finished(range(2000, 2300), job=7)
    account.database.write(Changes(jobs={7: None}))
    few = account.steps(account.database.next_expiry)
    account.store_finished(range(2300, 2300 + MANY), job=7)
    assert account.steps(account.database.next_expiry) < 1.1 * few
    assert account.database.next_expiry() <= NOW + 90_000 + DAY

    while account.database.needs_purge():
        account.database.purge(1000)
    assert account.database.next_expiry() == NOW + 90_000 + DAY


def test_the_database_stops_growing_once_the_history_of_events_is_full(account, monkeypatch):
    monkeypatch.setattr(writing, "EVENTS_KEPT", 1000)

    def pages_after_a_job():
        account.queue(range(1000))
        account.do(job_operations.delete_job, "job", False, Conditions())
        while account.database.needs_purge():
            account.database.purge(1000)
        account.do(job_operations.add_job, account.job.spec)
        return account.database._connection.execute("PRAGMA page_count").fetchone()[0]

    pages = [pages_after_a_job() for _ in range(8)]
    assert pages[-1] < 1.05 * pages[2]
