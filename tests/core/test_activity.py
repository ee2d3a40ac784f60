"""When a server in the background may exit, and what waits after `batchyard stop`."""

from batchyard.core import activity
from batchyard.core.jobs import job_operations, schedules
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.replies.explanations import Outlook
from batchyard.model.specs.jobs import JobConstraints
from batchyard.model.specs.runs import JobDependency
from batchyard.model.times import HOUR
from tests.core.runs import submit
from tests.core.told import told
from tests.core.yard import PREPARED


def is_idle(yard):
    return yard.do(activity.is_idle)


def stop(yard):
    yard.stop()
    yard.reconnect()


def resume(yard):
    yard.resume()
    yard.settle()


def test_it_is_idle_only_once_the_work_is_done(yard):
    assert is_idle(yard)
    submit(yard, "job")
    assert not is_idle(yard)
    yard.finish("job")
    assert is_idle(yard)


def test_work_that_waits_for_its_agent_is_not_idleness(yard):
    submit(yard, "first")
    yard.finish("first")
    yard.break_link(yard.agent)
    submit(yard, "job")
    assert not is_idle(yard)


def test_jobs_that_are_stuck_or_empty_do_not_keep_the_server(yard):
    yard.add_job("empty")
    submit(yard, "first")
    submit(yard, "second", after=(JobDependency(job_id="first"),))
    yard.finish("first", exit_code=1)
    yard.wait(HOUR)
    assert is_idle(yard)


def test_a_time_limit_that_has_yet_to_end_a_job_keeps_the_server(yard):
    yard.add_job(constraints=JobConstraints(max_wall_clock_time="PT1H"))
    assert not is_idle(yard)
    yard.wait(HOUR + 1)
    assert is_idle(yard)


def test_only_an_active_schedule_keeps_the_server(yard):
    yard.add_schedule(do_not_run_until="2100-01-01T00:00:00Z")
    assert not is_idle(yard)
    yard.do(schedules.disable_schedule, "s", UNCONDITIONAL)
    assert is_idle(yard)


def test_after_a_stop_nothing_starts_until_it_is_asked_for(yard):
    submit(yard, "job", "task")
    submit(yard, "second", after=(JobDependency(job_id="job"),))
    stop(yard)
    yard.wait(HOUR)
    assert (yard.busy, is_idle(yard)) == (set(), True)
    told(yard, "Paused", Outlook.NEVER)
    told(yard, "Paused", Outlook.NEVER, "second", "second")
    resume(yard)
    assert (yard.busy, yard.task("task").retry_count, is_idle(yard)) == ({"task"}, 0, False)


def test_a_job_that_is_cancelled_during_the_pause_is_released_after_it(yard):
    yard.add_pool()
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    yard.finish("jobpreparation")
    stop(yard)
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)
    assert not yard.busy
    resume(yard)
    assert yard.busy == {"jobrelease"}


def test_a_schedule_that_comes_due_during_the_pause_runs_after_it(yard):
    yard.add_pool()
    yard.add_schedule(recurrence_interval="PT1H")
    yard.finish("manager")
    stop(yard)
    yard.wait(2 * HOUR)
    assert len(yard.view.jobs) == 1
    resume(yard)
    assert (len(yard.view.jobs), yard.busy) == (2, {"manager"})
