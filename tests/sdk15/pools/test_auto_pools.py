from datetime import timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import auto_pool, manager, preparation, refused, release, task
from tests.support.waiting import wait_for


def pool_ids(batch, prefix):
    return [pool.id for pool in batch.list_pools(filter=f"startswith(id,'{prefix}')")]


@pytest.fixture
def prefix(unique_id):
    return unique_id("auto")


@pytest.mark.parametrize("end", ["terminate", "delete"])
def test_an_auto_pool_lives_until_its_job_has_been_released(batch, scene, journal, prefix, end):
    job = scene.job(
        pool_info=auto_pool(auto_pool_id_prefix=prefix),
        job_preparation_task=preparation(),
        job_release_task=release(journal.note("$AZ_BATCH_POOL_ID")),
    )
    pool_id = job.read().execution_info.pool_id
    assert job.run(task("t")).result == "success"
    assert pool_ids(batch, prefix) == [pool_id]
    assert [each.id for each in batch.list_jobs(filter=f"executionInfo/poolId eq '{pool_id}'")] == [job.id]

    getattr(job, end)().result()

    wait_for(lambda: not pool_ids(batch, prefix))
    assert journal.lines == [pool_id]


def test_keep_alive_spares_the_pool(scene):
    job = scene.job(pool_info=auto_pool(keep_alive=True), job_manager_task=manager())

    pool = scene.adopt(job.wait("completed").execution_info.pool_id)

    assert (pool.read().state, pool.node().total_tasks_succeeded) == ("active", 1)


@pytest.mark.parametrize(("lifetime", "pools"), [("jobschedule", 1), ("job", 2)])
def test_a_schedules_jobs_share_an_auto_pool_or_each_have_one(batch, scene, prefix, lifetime, pools):
    schedule = scene.schedule(
        timetable={"recurrence_interval": timedelta(seconds=1)},
        pool_info=auto_pool(lifetime, auto_pool_id_prefix=prefix),
        job_manager_task=manager(),
    )

    used = {schedule.job(number).wait("completed").execution_info.pool_id for number in (1, 2)}
    schedule.terminate().result()

    assert len(used) == pools
    wait_for(lambda: not pool_ids(batch, prefix))


def test_a_job_whose_pool_cannot_be_made_completes_and_says_why(scene):
    broken = {"enable_auto_scale": True, "auto_scale_formula": "$TargetDedicatedNodes = ("}
    job = scene.job(pool_info=auto_pool(pool=broken))

    error = job.wait("completed").execution_info.scheduling_error

    assert (error.code, error.category) == ("InvalidAutoScaleFormulaInAutoPool", "usererror")
    assert "Line 1" in error.message


def test_a_job_with_an_auto_pool_can_be_replaced_by_what_was_read(batch, scene):
    job = scene.job(pool_info=auto_pool())
    read = job.read()
    read.priority = 5

    batch.replace_job(job.id, read)

    assert (job.read().priority, job.read().execution_info.pool_id) == (5, read.execution_info.pool_id)


def test_a_lone_job_cannot_tie_its_pool_to_a_schedule(scene):
    with refused(400, "InvalidPropertyValue"):
        scene.job(pool_info=auto_pool(models.BatchPoolLifetimeOption.JOB_SCHEDULE))
