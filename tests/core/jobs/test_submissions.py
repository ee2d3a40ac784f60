"""Numbered submissions, what they may wait for, and the requeueing of their tasks."""

import pytest

from batchyard.core.jobs import job_operations, job_retry, submissions, task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, JobState, TaskState
from batchyard.model.specs.jobs import DisableOption, PoolInfo
from batchyard.model.specs.runs import DEFAULT_POOL, After, JobDependency, RunSettings
from batchyard.model.specs.submissions import Submission, UnnamedJob, UnnamedTask
from batchyard.model.times import MINUTE
from tests.core.runs import cancel, delete
from tests.core.yard import gang_of, limited
from tests.simulator.agent import SUBMITTER


def submit(yard, *task_ids, name=None, task=None, disabled=False, **run):
    settings = RunSettings(cwd="/project", submitter=SUBMITTER, acts_as_owner=True, **run)
    job = UnnamedJob(pool_info=PoolInfo(pool_id=DEFAULT_POOL), display_name=name, run=settings)
    template = UnnamedTask(command_line="work", **task or {})
    return yard.do(submissions.submit, Submission(job=job, task=template, task_ids=task_ids, disabled=disabled), ADMIN)


def on(job_id, condition, task_id=None):
    return (JobDependency(job_id=job_id, task_id=task_id, condition=condition),)


def requeue(yard, task_id, job_id="1"):
    yard.do(job_retry.requeue_task, job_id, task_id)


def test_no_number_is_given_twice_even_after_deletion_and_a_restart(yard):
    assert [submit(yard, "a", "b", "c"), submit(yard, "d")] == ["1", "4"]
    delete(yard, "4")
    yard.restart()
    assert submit(yard, "e") == "5"


def test_numbers_pass_over_the_ids_that_clients_chose(yard):
    yard.add_job("2")
    assert submit(yard, "a", "b") == "3"


def test_a_refused_submission_leaves_nothing_and_takes_no_number(yard):
    with pytest.raises(BatchError, match="GPU"):
        submit(yard, "a", task={"gpus": 64})
    assert (yard.view.jobs, yard.view.pools) == ({}, {})
    assert submit(yard, "a") == "1"


def test_a_submission_ends_at_once_with_its_last_task(yard):
    submit(yard, "a")
    yard.finish("a")
    assert yard.job.state is JobState.COMPLETED


def test_a_disabled_submission_runs_once_it_is_enabled(yard):
    submit(yard, "a", disabled=True)
    assert (yard.busy, yard.job.state) == (set(), JobState.DISABLED)
    yard.do(job_operations.enable_job, "1", UNCONDITIONAL)
    assert yard.busy == {"a"}


@pytest.mark.parametrize("task_id", [None, "a"])
@pytest.mark.parametrize(
    ("condition", "exit_code", "runs"),
    [(After.FAILURE, 1, True), (After.FAILURE, 0, False), (After.SUCCESS, 1, False), (After.END, 1, True)],
)
def test_a_job_runs_only_after_the_end_that_it_asked_for(yard, task_id, condition, exit_code, runs):
    submit(yard, "a")
    submit(yard, "next", after=on("1", condition, task_id))
    assert yard.busy == {"a"}
    yard.restart()
    yard.finish("a", exit_code)
    assert yard.busy == ({"next"} if runs else set())


def test_a_job_that_waits_for_a_failure_is_told_of_the_success_and_no_deletion_frees_it(yard):
    submit(yard, "a")
    yard.finish("a")
    submit(yard, "task", after=on("1", After.FAILURE))
    assert yard.why("task", "2").code == "PredecessorSucceeded"
    delete(yard, "1")
    assert (yard.busy, yard.why("task", "2").code) == (set(), "PredecessorDeleted")


def test_a_job_may_wait_for_one_task_while_the_others_go_on(yard):
    submit(yard, "a", "b")
    submit(yard, "next", after=on("1", After.SUCCESS, "A"))
    assert "success of task a of job 1" in yard.why("next", "3").message
    yard.finish("a")
    assert yard.busy == {"b", "next"}
    with pytest.raises(BatchError, match="has no task c"):
        submit(yard, "other", after=on("1", After.END, "c"))


@pytest.mark.parametrize("task_id", [None, "a"])
def test_a_job_may_wait_for_a_start(yard, task_id):
    submit(yard, "a", disabled=True)
    submit(yard, "next", after=on("1", After.START, task_id))
    assert yard.busy == set()
    yard.do(job_operations.enable_job, "1", UNCONDITIONAL)
    assert yard.busy == {"a", "next"}


def test_namesakes_run_one_at_a_time_even_if_one_between_them_is_cancelled(yard):
    for task_id in "abc":
        submit(yard, task_id, name="same", after_namesakes=True)
    submit(yard, "other", name="other", after_namesakes=True)
    cancel(yard, "2")
    yard.restart()
    assert yard.busy == {"a", "other"}
    yard.finish("a", 1)
    assert yard.busy == {"c", "other"}


def test_a_namesake_that_was_opened_again_is_waited_for(yard):
    submit(yard, "a", name="same")
    yard.finish("a", 1)
    requeue(yard, "a")
    submit(yard, "b", name="same", after_namesakes=True)
    assert yard.busy == {"a"}
    yard.finish("a", 0)
    assert yard.busy == {"b"}


@pytest.mark.parametrize("exit_code", [0, 255])
@pytest.mark.parametrize(("task", "process"), [({}, "a"), ({"gang": gang_of(1)}, "a/0")])
def test_a_requeued_task_runs_again_even_if_it_exits_before_the_stop_arrives(yard, task, process, exit_code):
    submit(yard, "a", task=task)
    yard.end(yard.agent, yard.process(process), exit_code)
    requeue(yard, "a")
    record = yard.task("a")
    assert (record.state, record.tries, record.requeue_count, record.retry_count) == (TaskState.RUNNING, 2, 1, 0)
    assert yard.process(process).launch.environment["BATCHYARD_REQUEUES"] == "1"
    yard.finish(process, 3)
    assert yard.job.state is JobState.COMPLETED


def test_a_requeue_in_the_grace_of_a_time_limit_outlasts_a_restart(yard):
    yard.kills_work = False
    submit(yard, "a", task={"constraints": limited("PT1M")})
    yard.wait(MINUTE)
    requeue(yard, "a")
    yard.restart()
    yard.finish("a", 255)
    assert (yard.task("a").state, yard.task("a").tries) == (TaskState.RUNNING, 2)


def test_a_cancellation_wins_over_a_requeue(yard):
    yard.kills_work = False
    submit(yard, "a")
    requeue(yard, "a")
    yard.do(task_operations.terminate_task, "1", "a", UNCONDITIONAL)
    with pytest.raises(BatchError, match="is ending"):
        requeue(yard, "a")
    yard.finish("a", 143)
    assert yard.job.state is JobState.COMPLETED


def test_requeueing_a_task_that_succeeded_opens_its_job_for_that_task_alone(yard):
    submit(yard, "a", "b")
    yard.finish("a")
    cancel(yard, "1")
    requeue(yard, "a")
    assert (yard.busy, yard.task("a").requeue_count) == ({"a"}, 1)
    yard.finish("a")
    assert yard.job.state is JobState.COMPLETED


def test_the_time_of_a_requeue_is_stored_for_a_task_that_its_ended_job_left_in_the_queue(yard):
    submit(yard, "a")
    yard.do(job_operations.disable_job, "1", DisableOption.REQUEUE, UNCONDITIONAL)
    yard.do(job_operations.terminate_job, "1", "UserTerminate", False, UNCONDITIONAL)
    yard.fill_disk(yard.agent, full=True)
    yard.wait(MINUTE)
    asked = yard.now
    requeue(yard, "a")
    assert (yard.task("a").state, yard.task("a").last_requeue_time >= asked) == (TaskState.ACTIVE, True)
