"""Its models have required properties, which another user's view of a job or a schedule leaves out."""

import json
import subprocess

import pytest
from azure.batch import BatchServiceClient, models
from azure.batch.batch_auth import SharedKeyCredentials

from tests.support.server import ServerProcess


@pytest.fixture
def server(tmp_path):
    """The shared one must keep a single user."""
    with ServerProcess(tmp_path / "data") as running:
        yield running


def test_it_reads_what_is_shown_of_anothers_work(server, batch, name):
    add = [*server.command[:3], "user", "add", "ada", "--trusted", "--json", "--data", server.data]
    key = json.loads(subprocess.run(add, check=True, capture_output=True).stdout)["AZURE_BATCH_ACCESS_KEY"]
    pool = models.PoolInformation(pool_id=name)
    batch.pool.add(models.PoolAddParameter(id=name, vm_size="any", display_name="hush"))
    batch.job.add(models.JobAddParameter(id=name, pool_info=pool, display_name="hush"))
    jobs = models.JobSpecification(pool_info=pool)
    batch.job_schedule.add(
        models.JobScheduleAddParameter(id="once", schedule=models.Schedule(), job_specification=jobs)
    )

    with BatchServiceClient(SharedKeyCredentials(server.account, key), batch_url=server.endpoint) as hers:
        listed = [*hers.job.list(), *hers.pool.list(), *hers.job_schedule.list()]
        assert [each.display_name for each in listed if each.id in (name, "once")] == [None] * 3
        assert hers.job.get(name).pool_info.pool_id == name
        assert hers.job_schedule.get("once").job_specification is None
        with pytest.raises(models.BatchErrorException) as refused:
            hers.job.delete(name)
        assert refused.value.error.code == "Forbidden"
