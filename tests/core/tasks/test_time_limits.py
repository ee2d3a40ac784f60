import pytest

from batchyard.core.jobs import job_lifecycle, job_operations, task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState, TaskState
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.jobs import JobConstraints, OnAllTasksComplete
from batchyard.model.times import DAY, MINUTE, SECOND
from tests.core.yard import PREPARED


@pytest.fixture(autouse=True)
def pool(yard):
    yard.add_pool()


def test_a_tasks_limit_restarts_with_each_try_and_a_timeout_is_not_retried(yard):
    yard.add_job()
    yard.add_tasks("task", constraints=TaskConstraints(max_wall_clock_time="PT10M", max_task_retry_count=5))
    yard.wait(9 * MINUTE)
    yard.finish("task", exit_code=1)
    yard.wait(9 * MINUTE)
    assert "task" in yard.running
    yard.wait(2 * MINUTE)
    task = yard.task("task")
    assert (task.state, task.failure.code, task.retry_count) == (TaskState.COMPLETED, "TaskEnded", 1)


def test_a_new_limit_applies_to_a_running_task_from_its_start(yard):
    yard.add_job()
    yard.add_tasks("task")
    yard.wait(2 * MINUTE)
    yard.do(task_operations.update_task, "job", "task", TaskConstraints(max_wall_clock_time="PT1M"), UNCONDITIONAL)
    assert "maxWallClockTime" in yard.task("task").failure.message


def test_a_limit_that_passes_while_the_server_is_down_is_enforced(yard):
    yard.add_job()
    yard.add_tasks("task", constraints=TaskConstraints(max_wall_clock_time="PT1M"))
    yard.restart_server()
    yard.now += DAY
    yard.reconnect()
    assert "maxWallClockTime" in yard.task("task").failure.message


def test_a_jobs_limit_counts_from_its_creation(yard):
    yard.add_job(constraints=JobConstraints(max_wall_clock_time="PT10M"))
    yard.wait(9 * MINUTE)
    yard.add_tasks("running", "queued")
    yard.wait(2 * MINUTE)
    assert (yard.job.state, yard.job.terminate_reason) == (JobState.COMPLETED, "MaxWallClockTimeExpiry")
    assert yard.task("running").failure.code == "TaskEnded"
    assert yard.task("queued").state is TaskState.ACTIVE


def test_a_release_that_hangs_is_killed_and_the_job_completes(yard):
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    yard.finish("jobpreparation")
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)
    yard.wait(14 * MINUTE)
    assert (yard.job.state, list(yard.running)) == (JobState.TERMINATING, ["jobrelease"])
    yard.wait(2 * MINUTE)
    assert (yard.job.state, list(yard.running)) == (JobState.COMPLETED, [])


def test_retention_counts_from_completion_and_removes_only_the_directory(yard):
    yard.add_job()
    yard.add_tasks("task", constraints=TaskConstraints(retention_time="PT10M"))
    yard.wait(DAY)
    yard.finish("task")
    yard.restart_server()
    yard.reconnect()
    yard.wait(9 * MINUTE)
    assert yard.directories == {"task"}
    yard.wait(2 * MINUTE)
    assert not yard.directories
    assert (yard.task("task").cleaned, yard.task("task").exit_code) == (True, 0)


def test_an_empty_job_waits_for_its_first_task_but_not_for_ever(yard):
    yard.add_job(on_all_tasks_complete=OnAllTasksComplete.TERMINATE_JOB)
    yard.wait(job_lifecycle.WAIT_FOR_FIRST_TASK - SECOND)
    assert yard.job.state is JobState.ACTIVE
    yard.wait(2 * SECOND)
    assert (yard.job.state, yard.job.terminate_reason) == (JobState.COMPLETED, "AllTasksComplete")


def test_a_job_that_is_being_filled_outlives_a_quick_task(yard):
    yard.add_job(on_all_tasks_complete=OnAllTasksComplete.TERMINATE_JOB)
    yard.add_tasks("quick")
    yard.finish("quick")
    yard.add_tasks("slow")
    yard.wait(MINUTE)
    assert yard.job.state is JobState.ACTIVE
    yard.finish("slow")
    assert yard.job.state is JobState.COMPLETED
