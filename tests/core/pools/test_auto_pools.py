import re
from contextlib import closing

import pytest

from batchyard.core.jobs import job_operations, schedules
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState
from batchyard.model.specs.files import PackageReference
from batchyard.model.specs.jobs import AutoPool, JobPatch, JobSpec, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.specs.runs import RunSettings
from batchyard.model.specs.schedules import SchedulePatch
from batchyard.model.times import MINUTE
from tests.core.cluster import Cluster
from tests.core.runs import cancel
from tests.core.yard import PREPARED, manager, template


def auto_pool(lifetime=PoolLifetime.JOB, *, keep_alive=False, **pool):
    wanted = PoolTemplate(**pool or {"target_dedicated_nodes": 1})
    auto = AutoPool(pool_lifetime_option=lifetime, auto_pool_id_prefix="own", keep_alive=keep_alive, pool=wanted)
    return PoolInfo(auto_pool_specification=auto)


def add_job(yard, pool_info, **settings):
    yard.do(job_operations.add_job, JobSpec(id="job", pool_info=pool_info, job_manager_task=manager(), **settings))


def share_a_pool(yard, **settings):
    yard.add_schedule(template(auto_pool(PoolLifetime.SCHEDULE, **settings)), recurrence_interval="PT1M")
    return yard.pool.spec.id


def run_again(yard):
    yard.finish("manager")
    yard.wait(2 * MINUTE)


def change_pool(yard, pool_info):
    yard.do(schedules.update_schedule, "s", SchedulePatch(job_specification=template(pool_info)), UNCONDITIONAL)


@pytest.mark.parametrize("deletes", [True, False])
def test_a_pool_is_made_with_its_job_and_goes_only_after_release(yard, deletes):
    add_job(yard, auto_pool(), **PREPARED)
    assert re.fullmatch(r"own_[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", yard.job.pool_id)
    yard.finish("jobpreparation")
    yard.restart()
    if deletes:
        yard.do(job_operations.delete_job, "job", False, UNCONDITIONAL)
    else:
        yard.finish("manager")
    assert yard.pool.spec.id == yard.job.pool_id
    yard.finish("jobrelease")
    assert not yard.view.pools


@pytest.mark.parametrize("keep_alive", [True, False])
def test_keep_alive_can_change_while_the_job_runs(yard, keep_alive):
    add_job(yard, auto_pool(keep_alive=not keep_alive))
    yard.do(job_operations.update_job, "job", JobPatch(pool_info=auto_pool(keep_alive=keep_alive)), UNCONDITIONAL)
    yard.finish("manager")
    assert bool(yard.view.pools) == keep_alive


def test_a_pool_that_someone_made_under_its_id_is_left_alone(yard):
    add_job(yard, auto_pool())
    yard.do(pool_operations.delete_pool, yard.job.pool_id, UNCONDITIONAL)
    yard.add_pool(pool_id=yard.job.pool_id)
    yard.finish("manager")
    assert yard.pool.dedicated_nodes == 1


@pytest.mark.parametrize(
    ("pool", "code"),
    [
        ({"enable_auto_scale": True, "auto_scale_formula": "1 +"}, "InvalidAutoScaleFormulaInAutoPool"),
        (
            {"application_package_references": (PackageReference(application_id="absent"),)},
            "InvalidApplicationPackageReferencesInAutoPool",
        ),
    ],
)
def test_a_pool_that_cannot_be_made_completes_the_job_with_a_scheduling_error(yard, pool, code):
    add_job(yard, auto_pool(**pool))
    job = yard.job
    assert (job.state, job.scheduling_error.code, job.terminate_reason) == (JobState.COMPLETED, code, None)
    assert (yard.view.pools, yard.view.tasks) == ({}, {})


@pytest.mark.parametrize(("lifetime", "count"), [(PoolLifetime.JOB, 2), (PoolLifetime.SCHEDULE, 1)])
def test_the_jobs_of_a_schedule_have_a_pool_each_or_share_one(yard, lifetime, count):
    yard.add_schedule(template(auto_pool(lifetime)), recurrence_interval="PT1M")
    run_again(yard)
    assert (len({job.pool_id for job in yard.view.jobs.values()}), len(yard.view.pools)) == (count, 1)
    yard.do(schedules.terminate_schedule, "s", False, UNCONDITIONAL)
    assert not yard.view.pools


def test_a_shared_pool_that_was_deleted_is_made_again_for_the_next_job(yard):
    first = share_a_pool(yard)
    yard.finish("manager")
    yard.do(pool_operations.delete_pool, first, UNCONDITIONAL)
    yard.wait(2 * MINUTE)
    assert yard.busy == {"manager"}


def test_a_changed_pool_specification_replaces_the_shared_pool_with_the_next_job(yard):
    first = share_a_pool(yard)
    change_pool(yard, auto_pool(PoolLifetime.SCHEDULE, target_dedicated_nodes=2))
    assert yard.pool.spec.id == first
    run_again(yard)
    assert yard.pool.dedicated_nodes == 2


def test_a_kept_pool_stays_though_the_schedule_has_moved_to_another(yard):
    first = share_a_pool(yard, keep_alive=True)
    change_pool(yard, PoolInfo(pool_id="other"))
    yard.do(schedules.delete_schedule, "s", False, UNCONDITIONAL)
    assert yard.pool.spec.id == first


def test_a_change_of_keep_alive_alone_keeps_the_shared_pool(yard):
    first = share_a_pool(yard)
    change_pool(yard, auto_pool(PoolLifetime.SCHEDULE, keep_alive=True))
    run_again(yard)
    yard.do(schedules.delete_schedule, "s", False, UNCONDITIONAL)
    assert yard.pool.spec.id == first


def test_a_pool_that_was_kept_for_the_files_of_preparation_goes_when_they_are_lost():
    cluster = Cluster(hosts=2)
    with closing(cluster.store):
        pool = AutoPool(pool_lifetime_option=PoolLifetime.JOB, pool=PoolTemplate(target_dedicated_nodes=1))
        spec = JobSpec(id="job", pool_info=PoolInfo(auto_pool_specification=pool), run=RunSettings(), **PREPARED)
        cluster.do(job_operations.add_job, spec)
        cluster.add_tasks("task")
        cluster.finish_all()
        cancel(cluster, "job")
        cluster.finish_all()
        assert (cluster.job.state, len(cluster.view.pools)) == (JobState.COMPLETED, 1)
        cluster.lose_host(0)
        assert cluster.view.pools == {}
