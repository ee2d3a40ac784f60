"""What completed jobs cost an account, counted in SQLite's steps."""

import random
from contextlib import closing

from msgspec.structs import replace

from batchyard.core.jobs import job_operations, job_retry, task_operations
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import Counts, JobNodeRecord, JobState
from batchyard.model.specs.files import SHIPPED_FOLDERS, PackageReference
from batchyard.model.specs.jobs import JobRetry
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.runs import RunSettings
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes
from batchyard.model.usage import Usage
from batchyard.store.database import IN_MEMORY, Database
from batchyard.store.queries import job_search, totals
from batchyard.store.queries.view import View
from tests.store.test_scale import Account


def test_completed_jobs_cost_no_memory_and_no_steps():
    database = Database(IN_MEMORY)
    account = Account(database)

    def complete(keys):
        changes = Changes()
        for key in keys:
            folder = PackageReference(application_id=SHIPPED_FOLDERS, version=f"v{key}")
            spec = replace(account.job.spec, id=f"j{key}", run=RunSettings(), working_files=folder)
            changes.jobs[key] = replace(account.job, key=key, spec=spec, state=JobState.COMPLETED, end_time=key)
            changes.job_nodes[key, "node"] = JobNodeRecord(job=key, pool_id="pool", node_id="node")
        database.write(changes)

    def use():
        account.restart()
        assert set(account.core.state.jobs) == {"job"}
        assert database.folders_in_use(account.job.owner, ["v2000", "v2001", "v0"], [2001]) == {"v2000"}
        assert database.taken_job_ids(["j2000", "j0"]) == {"j2000"}
        assert database.job_keys("jo") == [account.job.key]
        assert database.completed_counts("pool", [2001]).keys() == {account.job.owner}
        assert database.completed_successors(2000) == []
        assert database.last_to_expire("node") is None
        view = View(database._connection)
        assert len(job_search.page(view, job_search.JobSearch(reader=None), 0, 2)[1]) == 2
        for owner, amount in ((account.job.owner, 2), (7, 0)):
            assert len(job_search.page(view, job_search.JobSearch(reader=None, owners=[owner]), 0, 2)[1]) == amount
        assert [each.state for each in totals.of_all_jobs(view)] == [JobState.ACTIVE, JobState.COMPLETED]
        assert job_search.keys(view, job_search.JobSearch(reader=None, is_unfinished=True)) == [account.job.key]

    with closing(database):
        complete(range(2000, 2010))
        few = account.steps(use)
        complete(range(2010, 2500))
        assert account.steps(use) < 1.1 * few


def summed(parts):
    parts = list(parts)
    counts = [sum(getattr(each.tasks, name) for each in parts) for name in Counts.__struct_fields__]
    usage = replace(sum((each.usage for each in parts), Usage()), peak_memory=0)
    rest = [sum(getattr(each, name) for each in parts) for name in ("jobs", "retries", "wait_time")]
    return counts, usage, rest, min((each.first_created for each in parts), default=None)


def test_the_totals_equal_the_sums_of_the_records_whatever_happens_to_jobs():
    chance, jobs = random.Random(1), {}
    with closing(Database(IN_MEMORY)) as database:
        model, view = Account(database).job, View(database._connection)
        database.write(Changes(jobs={model.key: None}))
        for _ in range(200):
            key, (retries, waited, *numbers) = chance.randrange(2000, 2008), chance.choices(range(4), k=14)
            jobs[key] = job = chance.choice([None, model, model, model]) and replace(
                model,
                key=key,
                created=key,
                spec=replace(model.spec, id=f"j{key}"),
                owner=key % 2,
                pool_id=chance.choice(["a", "A", "b"]),
                state=chance.choice([JobState.ACTIVE, JobState.COMPLETED, JobState.COMPLETED, JobState.DELETING]),
                task_counts=Counts(**dict(zip(Counts.__struct_fields__, numbers[8:], strict=True))),
                usage=Usage(*numbers[:8]),
                retries=retries,
                wait_time=waited,
            )
            database.write(Changes(jobs={key: job}))
            own = [each for each in jobs.values() if each and each.owner == 1]
            assert summed(totals.of_all_jobs(view, lambda owner: owner == 1)) == summed(map(totals.of_job, own))
            in_pool = [each for each in own if each.state is JobState.COMPLETED and each.pool_id != "b"]
            failed = sum(each.task_counts.failed for each in in_pool if each.key != 2001)
            assert database.completed_counts("a", [2001]).get(1, Counts()).failed == failed


def test_a_search_follows_a_completed_jobs_tasks_and_keeps_nothing_of_a_deleted_one():
    with closing(Database(IN_MEMORY)) as database:
        account, view = Account(database), View(database._connection)

        def found(reader=None):
            searches = {word: job_search.JobSearch(reader=reader, words=[word]) for word in ("one", "two", "three")}
            return [word for word, search in searches.items() if job_search.keys(view, search)]

        def add(word):
            account.do(task_operations.add_task, "job", TaskSpec(id=word, command_line=f"echo {word}"))

        account.do(pool_operations.add_pool, PoolSpec(id="pool"))
        add("one")
        add("two")
        while_open = account.steps(found)
        account.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)
        assert (found(), found(reader=7)) == (["one", "two"], [])
        assert account.steps(found) < while_open / 2
        account.do(task_operations.delete_task, "job", "one", UNCONDITIONAL)
        assert found() == ["two"]
        account.do(job_retry.retry_all, "job", JobRetry(), "")
        add("three")
        assert found() == ["two", "three"]
        account.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)
        account.do(job_operations.delete_job, "job", True, UNCONDITIONAL)
        assert not view.rows("SELECT * FROM job_texts", {})
