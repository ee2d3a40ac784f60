import pytest

from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState, TaskState
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.files import UploadCondition
from batchyard.model.specs.jobs import DisableOption, OnTaskFailure
from batchyard.model.specs.pools import Resize
from batchyard.model.times import HOUR, MINUTE
from tests.simulator.parts import output_file

RUNNING = prefetch.PROVING_RUNS + 3


def get_through(yard, duration, output_files=(), **job):
    yard.add_pool()
    yard.add_job(**job)
    constraints = TaskConstraints(max_wall_clock_time="PT1M")
    yard.add_tasks(*map(str, range(RUNNING + 4)), constraints=constraints, output_files=output_files)
    for number in range(RUNNING):
        yard.wait(duration)
        yard.finish(str(number))


def prefetched(yard):
    return [int(yard.view.tasks[order.task].id) - RUNNING for order in yard.view.prefetch]


@pytest.fixture
def prefetching(yard):
    get_through(yard, duration=0)
    assert prefetched(yard) == [1, 2, 3]
    return yard


def test_slow_tasks_are_not_sent_ahead(yard):
    get_through(yard, duration=2 * prefetch.HORIZON)
    assert prefetched(yard) == []


def test_no_task_is_sent_ahead_of_one_that_keeps_its_slot_for_output_files(yard):
    get_through(yard, duration=0, output_files=(output_file(UploadCondition.FAILURE),))
    assert prefetched(yard) == []


def test_the_next_task_starts_before_the_server_hears_of_the_last(prefetching):
    prefetching.end(prefetching.agent, prefetching.agent.running[0])
    assert prefetching.running == {str(RUNNING + 1): 1}
    assert prefetching.task(str(RUNNING + 1)).state is TaskState.ACTIVE
    prefetching.settle()
    assert prefetching.task(str(RUNNING + 1)).state is TaskState.RUNNING


def test_a_job_of_higher_priority_gets_the_next_slot(prefetching):
    prefetching.add_job("high", priority=1)
    prefetching.add_tasks("urgent", job="high")
    prefetching.finish(str(RUNNING))
    assert prefetching.running == {"urgent": 1}


def test_a_new_node_gets_the_oldest_prefetched_task(prefetching):
    prefetching.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)
    assert prefetching.running == {str(RUNNING): 1, str(RUNNING + 1): 2}


def test_tasks_keep_their_order_after_a_failure(prefetching):
    prefetching.add_tasks("late")
    prefetching.finish(str(RUNNING), 1)
    assert prefetching.running == {str(RUNNING + 1): 1}


def test_a_terminated_task_never_starts(prefetching):
    prefetching.do(task_operations.terminate_task, "job", str(RUNNING + 1), UNCONDITIONAL)
    ended = prefetching.task(str(RUNNING + 1))
    assert (ended.state, ended.failure.code, ended.node_id) == (TaskState.COMPLETED, "TaskEnded", None)
    prefetching.finish(str(RUNNING))
    assert prefetching.running == {str(RUNNING + 2): 1}


@pytest.mark.parametrize("option", DisableOption)
def test_disabling_the_job_leaves_them_active(prefetching, option):
    prefetching.do(job_operations.disable_job, "job", option, UNCONDITIONAL)
    if option is DisableOption.WAIT:
        prefetching.finish(str(RUNNING))
    waiting = prefetching.task(str(RUNNING + 1))
    assert (prefetching.job.state, waiting.state, waiting.requeue_count) == (JobState.DISABLED, TaskState.ACTIVE, 0)


def test_a_start_that_the_server_missed_keeps_its_time_limit(prefetching):
    prefetching.end(prefetching.agent, prefetching.agent.running[0])
    prefetching.restart_server()
    prefetching.now += HOUR
    prefetching.reconnect()
    assert "maxWallClockTime" in prefetching.task(str(RUNNING + 1)).failure.message
    prefetching.wait(MINUTE - 1)
    assert prefetching.running == {str(RUNNING + 2): 1}


def test_a_time_limit_counts_from_the_start_however_long_the_task_was_held(prefetching):
    prefetching.wait(MINUTE - 10_000)
    prefetching.finish(str(RUNNING))
    prefetching.wait(MINUTE - 10_000)
    assert prefetching.running == {str(RUNNING + 1): 1}


def test_a_job_that_ends_on_a_failure_sends_nothing_ahead(yard):
    get_through(yard, duration=0, on_task_failure=OnTaskFailure.PERFORM_EXIT_OPTIONS)
    assert prefetched(yard) == []


def test_ending_the_job_by_force_leaves_no_task_active_that_has_run(prefetching):
    prefetching.end(prefetching.agent, prefetching.agent.running[0])
    prefetching.do(job_operations.terminate_job, "job", "UserTerminate", True, UNCONDITIONAL)
    assert prefetching.task(str(RUNNING + 1)).state is TaskState.COMPLETED


def test_a_node_that_leaves_its_tasks_waiting_gets_fewer(yard):
    get_through(yard, duration=0)
    yard.add_tasks(*map(str, range(RUNNING + 4, RUNNING + 30)))
    for number in range(RUNNING, RUNNING + 6):
        yard.finish(str(number))
    assert len(prefetched(yard)) == 9
    yard.agent.give_back()
    yard.finish(str(RUNNING + 6))
    assert len(prefetched(yard)) == 2
