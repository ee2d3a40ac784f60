import pytest

from batchyard.core.jobs import job_operations, job_retry
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError
from batchyard.model.specs.jobs import (
    AutoPool,
    JobConstraints,
    JobRetry,
    JobSpec,
    OnAllTasksComplete,
    PoolInfo,
    PoolLifetime,
)
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.times import HOUR
from tests.core.yard import PREPARED, after

ENDS = {"on_all_tasks_complete": OnAllTasksComplete.TERMINATE_JOB}


def terminate(yard):
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, Conditions())


def test_a_completed_job_is_prepared_again_and_runs_what_failed_and_what_waited_for_that(yard):
    yard.add_pool(slots=2)
    yard.add_job(uses_task_dependencies=True, **PREPARED, **ENDS)
    yard.add_tasks("good", "bad")
    yard.add_tasks("last", depends_on=after("good", "bad"))
    for name, exit_code in [("jobpreparation", 0), ("good", 0), ("bad", 1)]:
        yard.finish(name, exit_code)
    terminate(yard)
    yard.finish("jobrelease")
    yard.restart()
    assert yard.job.state == "completed"

    assert yard.do(job_retry.retry_all, "job", JobRetry(), "") == (2, None)
    assert (yard.job.state, yard.job.end_time) == ("active", None)
    for name in ("jobpreparation", "bad", "last"):
        assert yard.running.keys() == {name}
        yard.finish(name)
    yard.wait(2 * HOUR)
    yard.finish("jobrelease")
    assert (yard.job.state, yard.job.task_counts.succeeded) == ("completed", 3)


def test_an_auto_pool_is_made_again_and_the_time_limit_starts_anew(yard):
    auto_pool = AutoPool(pool_lifetime_option=PoolLifetime.JOB, pool=PoolTemplate(target_dedicated_nodes=1))
    limit = JobConstraints(max_wall_clock_time="PT1H")
    yard.do(
        job_operations.add_job,
        JobSpec(id="job", pool_info=PoolInfo(auto_pool_specification=auto_pool), constraints=limit),
    )
    yard.add_tasks("slow")
    yard.wait(2 * HOUR)
    assert (yard.job.state, yard.view.pools) == ("completed", {})

    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("SLOW", "slow")))
    assert yard.running.keys() == {"slow"}
    yard.wait(2 * HOUR)
    assert (yard.job.state, yard.view.pools) == ("completed", {})


def test_a_refused_retry_leaves_the_job_completed(yard):
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("good", "bad")
    yard.finish("good")
    terminate(yard)
    with pytest.raises(BatchError) as refusal:
        yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("bad", "good")))
    assert refusal.value.code == "TaskSucceeded"
    yard.do(pool_operations.delete_pool, "pool", Conditions())
    with pytest.raises(BatchError, match="pool pool is gone"):
        yard.do(job_retry.retry_all, "job", JobRetry(), "")
    assert (yard.job.state, yard.task("bad").state) == ("completed", "completed")


def test_a_task_that_fails_again_between_two_steps_is_retried_once(yard, monkeypatch):
    monkeypatch.setattr(job_retry, "_BATCH", 2)
    yard.add_pool(slots=3)
    yard.add_job()
    yard.add_tasks("a", "b", "c")
    for name in "abc":
        yard.finish(name, 1)
    step = yard.do(job_retry.retry_all, "job", JobRetry(), "")
    yard.finish("a", 1)
    assert yard.do(job_retry.retry_all, "job", JobRetry(), step.resume) == (1, None)
    assert yard.running.keys() == {"b", "c"}


def test_a_job_that_is_opened_again_does_not_keep_its_release_directory(yard):
    yard.add_pool()
    yard.add_job(**PREPARED)
    yard.add_tasks("bad")
    yard.finish("jobpreparation")
    yard.finish("bad", 1)
    terminate(yard)
    yard.finish("jobrelease")
    assert "jobrelease" in yard.directories
    yard.do(job_retry.retry_all, "job", JobRetry(), "")
    assert "jobrelease" not in yard.directories
