"""What completed jobs cost an account, counted in SQLite's steps."""

from contextlib import closing

from msgspec.structs import replace

from batchyard.model.records import JobNodeRecord, JobState
from batchyard.model.specs.files import SHIPPED_FOLDERS, PackageReference
from batchyard.model.specs.runs import RunSettings
from batchyard.model.store import Changes
from batchyard.store.database import IN_MEMORY, Database
from batchyard.store.queries import job_search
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
        assert database.completed_counts("other", []) == {}
        assert database.last_to_expire("node") is None
        view = View(database._connection)
        assert len(job_search.page(view, job_search.JobSearch(reader=None), 0, 2)[1]) == 2
        assert job_search.keys(view, job_search.JobSearch(reader=None, is_unfinished=True)) == [account.job.key]

    with closing(database):
        complete(range(2000, 2010))
        few = account.steps(use)
        complete(range(2010, 2500))
        assert account.steps(use) < 1.1 * few
