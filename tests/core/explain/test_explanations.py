import pytest

from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations
from batchyard.core.pools import node_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.jobs import DisableOption
from batchyard.model.specs.pools import DrainOption, StartTask
from tests.core.yard import PREPARED, after


def verdict(yard, task_id="task"):
    explanation = yard.why(task_id)
    return explanation.code, explanation.stuck


def test_the_reason_follows_a_task_from_no_pool_to_success(yard):
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    assert verdict(yard) == ("PoolMissing", True)
    yard.break_link(yard.agent)
    yard.add_pool()
    assert verdict(yard) == ("WaitingForNodes", False)
    yard.reconnect()
    assert verdict(yard) == ("Preparing", False)
    yard.finish("jobpreparation")
    assert verdict(yard) == ("Running", False)
    yard.finish("task")
    assert verdict(yard) == ("Succeeded", False)


@pytest.mark.parametrize(
    ("pool", "job", "expected"),
    [
        ({"nodes": 0, "slots": 2}, {}, ("PoolEmpty", True)),
        ({"slots": 1}, {}, ("NeverFits", True)),
        ({"slots": 2}, {}, ("WaitingForSlots", False)),
        ({"slots": 4}, {"max_parallel_tasks": 1}, ("MaxParallelTasks", False)),
    ],
)
def test_a_task_without_room_is_told_why(yard, pool, job, expected):
    yard.add_pool(**pool)
    yard.add_job(**job)
    yard.add_tasks("first", "task", required_slots=2)
    assert verdict(yard) == expected


@pytest.mark.parametrize(
    ("operation", "arguments", "code"),
    [
        (job_operations.disable_job, ("job", DisableOption.REQUEUE, UNCONDITIONAL), "JobDisabled"),
        (job_operations.terminate_job, ("job", "UserTerminate", False, UNCONDITIONAL), "JobEnded"),
        (node_operations.disable_scheduling, ("pool", "node-000001", DrainOption.REQUEUE), "SchedulingDisabled"),
    ],
)
def test_a_task_that_a_client_held_up_is_stuck(yard, operation, arguments, code):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("first", "task")
    yard.do(operation, *arguments)
    assert verdict(yard) == (code, True)


@pytest.mark.parametrize(
    ("pool", "job", "process", "code"),
    [
        ({"start_task": StartTask(command_line="start")}, {}, "startup", "StartTaskFailed"),
        ({}, PREPARED, "jobpreparation", "PreparationFailed"),
    ],
)
def test_a_failed_setup_is_named_with_its_exit_code(yard, pool, job, process, code):
    yard.add_pool(**pool)
    yard.add_job(**job)
    yard.add_tasks("task")
    yard.finish(process, exit_code=7)
    assert verdict(yard) == (code, True)
    assert "exit code 7" in yard.why("task").message


def test_a_failed_ancestor_is_named_and_the_job_is_stuck_once_nothing_runs(yard):
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("root", "other")
    yard.add_tasks("middle", depends_on=after("root"))
    yard.add_tasks("task", depends_on=after("middle"))
    assert verdict(yard) == ("WaitingForParent", False)
    yard.finish("root", exit_code=3)
    assert verdict(yard) == ("ParentFailed", True)
    assert "waits for middle, and through it for root" in yard.why("task").message
    assert not yard.do(explain.explain_job, "job").stuck
    yard.finish("other")
    explanation = yard.do(explain.explain_job, "job")
    assert explanation.stuck
    assert [task.task_id for task in explanation.failed] == ["root"]


def test_a_cycle_is_recognised(yard):
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("task", depends_on=after("other"))
    yard.add_tasks("other", depends_on=after("task"))
    assert verdict(yard) == ("DependencyCycle", True)
