import pytest

from batchyard.core.jobs import job_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState, TaskState
from tests.core.yard import PREPARED


@pytest.fixture(autouse=True)
def task_that_is_slow_to_die(yard):
    yard.add_pool()
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    yard.finish("jobpreparation")
    yard.kills_work = False


def test_force_ends_a_terminating_job_at_once_and_its_node_is_still_released(yard):
    yard.do(job_operations.terminate_job, "job", "first", False, UNCONDITIONAL)
    assert (yard.job.state, yard.task("task").state) == (JobState.TERMINATING, TaskState.RUNNING)
    yard.do(job_operations.terminate_job, "job", "second", True, UNCONDITIONAL)
    assert (yard.job.state, yard.job.terminate_reason) == (JobState.COMPLETED, "first")
    assert yard.task("task").failure.code == "TaskEnded"
    assert yard.running.keys() == {"task"}
    yard.finish("task")
    assert yard.running.keys() == {"jobrelease"}


def test_a_plain_delete_waits_for_the_task_and_the_release(yard):
    yard.do(job_operations.delete_job, "job", False, UNCONDITIONAL)
    yard.finish("task")
    assert yard.job.state is JobState.DELETING
    yard.finish("jobrelease")
    assert not yard.view.jobs
    assert not yard.directories


def test_a_forced_delete_frees_the_id_at_once_but_the_slot_only_when_the_task_is_dead(yard):
    yard.do(job_operations.delete_job, "job", True, UNCONDITIONAL)
    yard.add_job()
    yard.add_tasks("next")
    assert yard.running.keys() == {"task"}
    yard.finish("task")
    assert yard.running.keys() == yard.directories == {"next"}
