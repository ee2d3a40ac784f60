"""Completed jobs leave memory, and nobody can tell."""

import pytest

from batchyard.core.jobs import job_operations, schedules, submissions
from batchyard.core.pools import metrics
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.scaling import Metric
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.runs import After, JobDependency
from batchyard.model.times import DAY, HOUR, MINUTE
from tests.core.runs import cancel, delete, retry, submit


def in_memory(yard):
    state = yard.core.state
    assert all(key in state.jobs_by_key for node in state.nodes.values() for key in node.job_nodes)
    return set(state.jobs)


def complete(yard, job_id, exit_code=0):
    submit(yard, job_id)
    yard.finish(job_id, exit_code=exit_code)
    yard.wait(MINUTE)


def test_a_completed_job_leaves_memory_and_a_restart_does_not_bring_it_back(yard):
    complete(yard, "old")
    submit(yard, "new")
    assert in_memory(yard) == {"new"}
    yard.restart()
    assert in_memory(yard) == {"new"}


def test_it_keeps_its_id_and_leaves_again_after_each_use(yard):
    complete(yard, "old")
    with pytest.raises(BatchError) as refusal:
        yard.do(job_operations.add_job, JobSpec(id="OLD", pool_info=PoolInfo(pool_id="pool")))
    assert refusal.value.code == "JobCompleted"
    assert not in_memory(yard)


def test_it_can_be_retried(yard):
    complete(yard, "old", exit_code=1)
    retry(yard, "old")
    assert yard.busy == {"old"}


def test_deleting_it_removes_its_files_and_frees_its_id(yard):
    complete(yard, "old")
    assert yard.directories
    delete(yard, "old")
    assert not yard.directories
    submit(yard, "old")
    assert yard.busy == {"old"}


def test_its_id_is_free_in_the_very_commit_that_deletes_it(yard):
    complete(yard, "old")

    def delete_and_look(state):
        job_operations.delete_job(state, "old", True, UNCONDITIONAL)
        return state.find_job("old")

    assert yard.do(delete_and_look) is None


def test_it_stays_only_while_another_job_waits_for_it(yard):
    complete(yard, "old", exit_code=1)
    submit(yard, "new", after=(JobDependency(job_id="old", condition=After.SUCCESS),))
    yard.restart()
    assert in_memory(yard) == {"old", "new"}
    retry(yard, "old")
    yard.finish("old")
    yard.wait(MINUTE)
    assert (yard.busy, in_memory(yard)) == ({"new"}, {"new"})


def cancel_while_held(yard, job_id, after):
    submit(yard, job_id, after=(JobDependency(job_id=after, condition=After.SUCCESS),))
    cancel(yard, job_id)


def test_a_job_that_is_cancelled_while_held_leaves_once_its_predecessor_has_ended(yard):
    submit(yard, "first")
    cancel_while_held(yard, "second", after="first")
    cancel_while_held(yard, "third", after="second")
    yard.restart()
    assert in_memory(yard) == {"first", "second"}
    yard.finish("first", exit_code=1)
    yard.wait(MINUTE)
    assert not in_memory(yard)
    yard.restart()
    assert not in_memory(yard)


def test_such_a_job_waits_again_when_it_is_retried(yard):
    complete(yard, "first", exit_code=1)
    cancel_while_held(yard, "second", after="first")
    assert not in_memory(yard)
    retry(yard, "second")
    assert yard.why("second", "second").code == "PredecessorFailed"
    retry(yard, "first")
    yard.finish("first")
    yard.wait(MINUTE)
    assert yard.busy == {"second"}


@pytest.mark.parametrize("restarts", [False, True])
def test_such_a_job_learns_of_a_success_that_is_deleted_before_its_own_retry(yard, restarts):
    complete(yard, "first", exit_code=1)
    cancel_while_held(yard, "second", after="first")
    retry(yard, "first")
    if restarts:
        yard.restart()
    yard.finish("first")
    yard.wait(MINUTE)
    delete(yard, "first")
    retry(yard, "second")
    assert yard.busy == {"second"}


def test_its_tasks_expire_after_a_restart(yard):
    complete(yard, "old")
    yard.restart()
    assert yard.directories
    yard.wait(8 * DAY)
    assert (yard.task("old").cleaned, yard.directories, in_memory(yard)) == (True, set(), set())


def test_autoscale_counts_its_tasks_once(yard):
    def counted(state, *loaded):
        for job_id in loaded:
            state.job(job_id)
        found = metrics.of_work(state, state.pool("pool"))
        return found[Metric.SUCCEEDED_TASKS], found[Metric.FAILED_TASKS]

    yard.add_pool(slots=3)
    yard.add_job()
    yard.add_tasks("a", "b", "c")
    for name, exit_code in {"a": 0, "b": 0, "c": 1}.items():
        yard.finish(name, exit_code=exit_code)
    cancel(yard, "job")
    assert not in_memory(yard)
    assert yard.do(counted) == yard.do(counted, "job") == (2, 1)


def test_deleting_a_schedule_deletes_its_jobs_that_have_left_memory(yard):
    yard.add_pool()
    yard.add_schedule(recurrence_interval="PT1H")
    for _ in range(2):
        cancel(yard, yard.schedule.recent_job)
        yard.wait(HOUR + MINUTE)
    assert (len(yard.view.jobs), len(in_memory(yard))) == (3, 1)
    yard.do(schedules.delete_schedule, yard.schedule.spec.id, False, UNCONDITIONAL)
    assert not yard.view.jobs
    assert not yard.view.schedules


def test_a_submission_passes_over_a_number_that_is_its_id(yard):
    complete(yard, "2")
    assert yard.do(submissions._first_free, 3) == 3
