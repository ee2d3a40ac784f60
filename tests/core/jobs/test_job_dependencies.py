"""Jobs that wait for other jobs: `--after` and `--after-any`."""

import pytest

from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations
from batchyard.model.errors import PropertyError
from batchyard.model.replies.explanations import Outlook
from batchyard.model.specs.jobs import AutoPool, JobConstraints, JobSpec, OnAllTasksComplete, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.specs.runs import After, JobDependency, RunSettings
from batchyard.model.times import HOUR, MINUTE
from tests.core.runs import cancel, change_machine, delete, retry, submit
from tests.core.told import told
from tests.core.yard import after


def following(*job_ids, condition=After.SUCCESS):
    return tuple(JobDependency(job_id=job_id, condition=condition) for job_id in job_ids)


def fail(yard, name):
    yard.finish(name, exit_code=1)


ENDS = pytest.mark.parametrize(
    ("end", "code"), [(fail, "PredecessorFailed"), (cancel, "PredecessorFailed"), (delete, "PredecessorDeleted")]
)


def test_a_job_waits_for_all_its_predecessors_across_restarts(yard):
    submit(yard, "a")
    submit(yard, "b")
    submit(yard, "job", "task", after=following("A", "b"))
    for name in "ab":
        yard.restart()
        assert f"success of job {name}" in told(yard, "WaitingForJob", Outlook.NOT_YET).message
        yard.finish(name)
    assert yard.busy == {"task"}


def test_a_predecessor_that_has_succeeded_may_be_deleted(yard):
    submit(yard, "a")
    submit(yard, "b")
    yard.finish("a")
    submit(yard, "job", "task", after=following("a", "b"))
    delete(yard, "a")
    yard.restart()
    yard.finish("b")
    assert yard.busy == {"task"}


@pytest.mark.parametrize("name", ["nobody", "job"])
def test_an_unknown_predecessor_is_refused(yard, name):
    with pytest.raises(PropertyError, match=f"there is no job {name}"):
        submit(yard, "job", after=following(name))
    assert (yard.view.jobs, yard.view.pools) == ({}, {})


@ENDS
def test_it_is_stuck_and_says_so_if_the_predecessor_does_not_succeed(yard, end, code):
    submit(yard, "first")
    submit(yard, "job", "task", after=following("first"))
    end(yard, "first")
    for _ in range(2):
        assert "job first" in told(yard, code, Outlook.NEVER).message
        assert yard.do(explain.explain_job, "job").stuck
        yard.restart()


@ENDS
def test_after_any_goes_on_however_the_predecessor_ends(yard, end, code):
    submit(yard, "first")
    submit(yard, "job", after=following("first", condition=After.END))
    assert yard.busy == {"first"}
    end(yard, "first")
    assert yard.busy == {"job"}


def test_it_goes_on_if_the_predecessor_is_retried_and_succeeds(yard):
    submit(yard, "first")
    submit(yard, "job", "task", after=following("first"))
    fail(yard, "first")
    yard.restart()
    retry(yard, "first")
    told(yard, "WaitingForJob", Outlook.NOT_YET)
    yard.finish("first")
    assert yard.busy == {"task"}


def test_a_new_job_under_the_id_of_a_deleted_predecessor_is_another_job(yard):
    submit(yard, "first")
    submit(yard, "job", "task", after=following("first"))
    delete(yard, "first")
    submit(yard, "first")
    yard.finish("first")
    told(yard, "PredecessorDeleted", Outlook.NEVER)


def test_the_cause_is_found_further_up_a_chain(yard):
    submit(yard, "first")
    submit(yard, "second", after=following("first"))
    submit(yard, "job", "task", after=following("second", condition=After.END))
    fail(yard, "first")
    why = told(yard, "PredecessorFailed", Outlook.NEVER)
    assert "end of job second, and through it for job first" in why.message
    assert "batchyard retry first" in why.remedy


def test_a_predecessor_that_can_never_run_is_named(yard):
    submit(yard, "first", task={"required_slots": 3})
    submit(yard, "job", "task", after=following("first"))
    assert "batchyard why first" in told(yard, "PredecessorStuck", Outlook.NEVER).remedy


def test_a_predecessor_whose_last_tasks_wait_for_a_failed_one_has_ended(yard):
    closed = OnAllTasksComplete.TERMINATE_JOB
    yard.add_job("first", "default", uses_task_dependencies=True, run=RunSettings(), on_all_tasks_complete=closed)
    yard.add_tasks("child", job="first", depends_on=after("parent"))
    yard.add_tasks("parent", job="first")
    submit(yard, "job", "task", after=following("first"))
    submit(yard, "anyway", after=following("first", condition=After.END))
    fail(yard, "parent")
    yard.finish_uploads()
    yard.wait(MINUTE)
    told(yard, "PredecessorFailed", Outlook.NEVER)
    assert yard.busy == {"anyway"}


def test_a_partial_retry_is_no_success_and_why_names_what_it_left_out(yard):
    change_machine(yard, cores=1)
    submit(yard, "first", "a", "b", "c")
    submit(yard, "job", "task", after=following("first"))
    cancel(yard, "first")
    retry(yard, "first", "a")
    assert "batchyard retry first" in told(yard, "NotRetried", Outlook.NEVER, "b", "first").remedy
    assert [(why.code, why.count) for why in yard.do(explain.explain_job, "first").waiting] == [("NotRetried", 2)]
    yard.finish("a")
    yard.wait(MINUTE)
    yard.restart()
    told(yard, "PredecessorFailed", Outlook.NEVER)
    retry(yard, "first")
    yard.finish("b")
    yard.finish("c")
    assert yard.busy == {"task"}


def test_a_jobs_time_limit_counts_from_when_it_may_start(yard):
    submit(yard, "first")
    submit(yard, "job", after=following("first"), constraints=JobConstraints(max_wall_clock_time="PT1H"))
    yard.wait(2 * HOUR)
    yard.finish("first")
    yard.wait(HOUR - MINUTE)
    assert yard.busy == {"job"}
    yard.wait(2 * MINUTE)
    assert not yard.busy


def test_a_pool_of_its_own_has_no_nodes_while_the_job_is_held(yard):
    submit(yard, "first")
    own = AutoPool(pool_lifetime_option=PoolLifetime.JOB, pool=PoolTemplate(target_dedicated_nodes=2))
    run = RunSettings(after=following("first"))
    yard.do(job_operations.add_job, JobSpec(id="job", pool_info=PoolInfo(auto_pool_specification=own), run=run))
    yard.add_tasks("a", "b")
    assert len(yard.view.nodes) == 1
    yard.finish("first")
    assert yard.busy == {"a", "b"}
