"""A job's result, and what cancel and retry say beside what they then do."""

import pytest

from batchyard.core.explain import effects, explain, occupancy
from batchyard.core.explain.waiting import waiting_jobs
from batchyard.core.jobs import job_operations, job_retry, task_operations
from batchyard.core.pools import node_operations
from batchyard.model import status
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.jobs import JobRetry, ManagerTask, OnAllTasksComplete, OnTaskFailure
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import SECOND
from tests.core.yard import PREPARED, after, limited

ENDS = {"on_all_tasks_complete": OnAllTasksComplete.TERMINATE_JOB}


def told(yard):
    record = yard.do(lambda state: state.job("job").record)
    found = status.of_job(record, is_stuck=bool(yard.do(explain.stuck_among, [record.key])))
    return found.words, {share.words: share.count for share in found.tasks}


def terminate(yard, reason="UserTerminate"):
    yard.do(job_operations.terminate_job, "job", reason, False, UNCONDITIONAL)
    for name in list(yard.dying):
        yard.finish(name)


@pytest.mark.parametrize(("exit_code", "words"), [(0, "succeeded"), (1, "failed")])
def test_a_client_that_terminates_its_finished_job_has_not_cancelled_it(yard, exit_code, words):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("task")
    yard.finish("task", exit_code)
    assert told(yard) == (words, {words: 1})
    terminate(yard)
    assert told(yard) == (words, {words: 1})


@pytest.mark.parametrize(
    ("reason", "words"),
    [("Cancelled", "cancelled"), ("mine", "cancelled"), ("Stuck", "failed"), ("MaxWallClockTimeExpiry", "timed out")],
)
def test_a_job_that_is_cut_short_is_named_for_the_reason(yard, reason, words):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("first", "second")
    terminate(yard, reason)
    assert told(yard) == (words, {"cancelled": 1, "not run": 1})
    yard.restart()
    assert yard.do(job_retry.retry_all, "job", JobRetry(), "").retried == 2
    assert told(yard) == ("running", {"running": 1, "waiting": 1})


def test_a_job_whose_only_task_ran_out_of_time_has_timed_out(yard):
    yard.add_pool()
    yard.add_job(**ENDS)
    yard.add_tasks("task", constraints=limited("PT5S"))
    yard.wait(6 * SECOND)
    for name in list(yard.dying):
        yard.finish(name)
    assert told(yard) == ("timed out", {"timed out": 1})


def test_a_failed_release_fails_the_job_until_it_has_run_again(yard):
    yard.add_pool()
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    for release_code, words in [(1, "failed"), (0, "succeeded")]:
        yard.finish("jobpreparation")
        yard.finish("task")
        terminate(yard)
        yard.finish("jobrelease", release_code)
        assert told(yard) == (words, {"succeeded": 1})
        yard.do(job_retry.requeue_task, "job", "task")


def test_a_job_behind_a_failed_parent_is_stuck(yard):
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("root")
    yard.add_tasks("task", depends_on=after("root"))
    assert "any task that depends on this one" in yard.do(effects.of_task, "job", "root").cancel.consequences[1]
    yard.finish("root", 1)
    assert told(yard) == ("stuck", {"failed": 1, "stuck": 1})


def test_a_drained_node_is_draining_until_its_task_ends_and_takes_no_work(yard):
    def node():
        found = status.of_node(yard.do(lambda state: state.nodes["node-000001"].record))
        return found.words, found.takes_work

    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("task")
    assert node() == ("running", True)
    yard.do(node_operations.drain_node, "pool", "node-000001", DrainOption.TASK_COMPLETION)
    assert node() == ("draining", False)
    yard.finish("task")
    assert node() == ("drained", False)


def test_only_the_work_on_a_machine_that_is_out_of_reach_is_unheard(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("first", "second")
    assert not yard.do(occupancy.unheard, set()).tasks
    yard.break_link(yard.agent)
    assert yard.do(occupancy.unheard, set()).tasks == {yard.task("first").key}


def test_cancelling_a_task_says_when_that_ends_the_whole_job(yard):
    yard.add_pool(slots=2)
    yard.add_job(on_task_failure=OnTaskFailure.PERFORM_EXIT_OPTIONS)
    yard.add_tasks("first", "second", "third")
    assert yard.do(effects.of_task, "job", "third").cancel.consequences == (
        "It will not run.",
        "The rest of the job goes on.",
    )
    assert yard.do(effects.of_task, "job", "first").cancel.consequences == (
        "It will be stopped.",
        "Its exit conditions will end the whole job.",
        "1 other running task will be stopped.",
        "1 waiting task will not run.",
    )
    yard.do(task_operations.terminate_task, "job", "first", UNCONDITIONAL)
    while yard.dying:
        yard.finish(next(iter(yard.dying)))
    assert told(yard) == ("failed", {"cancelled": 2, "not run": 1})


def test_a_retry_is_offered_for_as_many_tasks_as_it_then_starts(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("a", "b", "c", "d")
    yard.finish("a")
    assert yard.do(effects.of_job, "job").retry is None
    terminate(yard)
    assert yard.do(effects.of_job, "job").cancel is None
    assert yard.do(effects.of_job, "job").retry.question == "Retry 3 tasks of job?"
    assert yard.do(effects.of_task, "job", "a").retry is None
    assert yard.do(effects.of_task, "job", "c").retry.consequences[0] == "It will be queued."
    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("c",)))
    assert yard.do(effects.of_job, "job").retry.question == "Retry 2 tasks of job?"
    assert yard.do(job_retry.retry_all, "job", JobRetry(), "").retried == 2


def retry_one_of_four(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("a", "b", "c", "d")
    terminate(yard)
    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("a",)))


def test_the_tasks_that_a_retry_leaves_out_are_not_said_to_wait(yard):
    retry_one_of_four(yard)
    yard.restart()
    assert told(yard) == ("running", {"running": 1, "not run": 3})
    assert yard.do(waiting_jobs, 0, 10).jobs == 0
    assert yard.do(effects.of_job, "job").cancel.consequences == ("1 running task will be stopped.",)
    yard.do(task_operations.terminate_task, "job", "b", UNCONDITIONAL)
    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("c",)))
    assert told(yard) == ("running", {"cancelled": 1, "running": 1, "waiting": 1, "not run": 1})
    assert [job.waiting for job in yard.do(waiting_jobs, 0, 10).page] == [1]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_task_that_was_left_out_and_is_deleted_is_no_longer_counted(yard, has_ended):
    retry_one_of_four(yard)
    if has_ended:
        terminate(yard)
    yard.do(task_operations.delete_task, "job", "d", UNCONDITIONAL)
    yard.do(job_retry.retry_all, "job", JobRetry(), "")
    assert told(yard) == ("running", {"running": 1, "waiting": 2})


def test_cancelling_a_manager_says_what_ends_with_it(yard):
    yard.add_pool(slots=2)
    yard.add_job(job_manager_task=ManagerTask(id="boss", command_line="true", run_exclusive=False))
    yard.add_tasks("first", "second")
    assert yard.do(effects.of_task, "job", "boss").cancel.consequences[2:] == (
        "1 other running task will be stopped.",
        "1 waiting task will not run.",
    )
