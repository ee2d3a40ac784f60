import pytest

from batchyard.core.jobs import job_operations, schedules
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.records import JobState, ScheduleState
from batchyard.model.specs.schedules import SchedulePatch, Timetable
from batchyard.model.times import HOUR, MINUTE, SECOND, format_instant
from tests.core.yard import PREPARED, template


@pytest.fixture
def yard(yard):
    yard.add_pool()
    return yard


def is_at(instant, expected):
    """Each operation takes a tick of its own."""
    return 0 <= instant - expected < SECOND


def test_without_an_interval_there_is_one_job_at_once_and_the_schedule_ends_with_it(yard):
    yard.add_schedule()
    assert (yard.job.spec.id, yard.schedule.recent_job, yard.schedule.due) == ("s:job-1", "s:job-1", None)
    assert yard.schedule.state is ScheduleState.ACTIVE
    yard.finish("manager")
    assert (yard.schedule.state, yard.schedule.end_time) == (ScheduleState.COMPLETED, yard.job.end_time)


def test_the_first_job_waits_for_do_not_run_until(yard):
    yard.add_schedule(do_not_run_until=format_instant(yard.now + HOUR))
    yard.wait(HOUR - 1)
    assert not yard.view.jobs
    yard.wait(1)
    assert yard.busy == {"manager"}


def test_runs_keep_to_their_grid_however_long_each_takes_and_across_a_restart(yard):
    start = yard.now
    yard.add_schedule(recurrence_interval="PT10M")
    for number in (1, 2, 3):
        assert yard.schedule.recent_job == f"s:job-{number}"
        assert is_at(yard.schedule.due, start + number * 10 * MINUTE)
        yard.wait(number * MINUTE)
        yard.finish("manager")
        yard.restart()
        assert not yard.busy
        yard.wait(yard.schedule.due - yard.now)


def test_a_due_job_waits_for_the_one_before_and_missed_runs_do_not_pile_up(yard):
    start = yard.now
    yard.add_schedule(recurrence_interval="PT10M")
    yard.wait(35 * MINUTE)
    assert len(yard.view.jobs) == 1
    yard.finish("manager")
    yard.finish("manager")
    assert (len(yard.view.jobs), yard.busy) == (2, set())
    assert is_at(yard.schedule.due, start + 40 * MINUTE)


def test_the_next_job_waits_for_the_release_of_the_one_before(yard):
    yard.add_schedule(template(**PREPARED), recurrence_interval="PT1S")
    yard.finish("jobpreparation")
    yard.wait(MINUTE)
    yard.finish("manager")
    assert len(yard.view.jobs) == 1
    yard.finish("jobrelease")
    assert len(yard.view.jobs) == 2


@pytest.mark.parametrize(("late", "made"), [(MINUTE, 2), (3 * MINUTE, 1)])
def test_a_run_is_skipped_once_its_start_window_has_closed(yard, late, made):
    yard.add_schedule(recurrence_interval="PT10M", start_window="PT2M")
    yard.wait(10 * MINUTE + late)
    yard.finish("manager")
    assert len(yard.view.jobs) == made
    yard.wait(10 * MINUTE - late + SECOND)
    assert yard.schedule.recent_job == "s:job-2"


@pytest.mark.parametrize("job_ends_first", [True, False])
def test_it_completes_once_do_not_run_after_has_passed_and_its_job_has_ended(yard, job_ends_first):
    yard.add_schedule(recurrence_interval="PT1H", do_not_run_after=format_instant(yard.now + 30 * MINUTE))
    first, second = [lambda: yard.finish("manager"), lambda: yard.wait(2 * HOUR)][:: 1 if job_ends_first else -1]
    first()
    assert yard.schedule.state is ScheduleState.ACTIVE
    second()
    assert (yard.schedule.state, len(yard.view.jobs)) == (ScheduleState.COMPLETED, 1)


def test_a_disabled_schedule_lets_its_job_go_on_and_makes_no_other(yard):
    yard.add_schedule(recurrence_interval="PT10M")
    due = yard.schedule.due
    yard.do(schedules.disable_schedule, "s", UNCONDITIONAL)
    yard.finish("manager")
    yard.wait(HOUR)
    assert (len(yard.view.jobs), yard.schedule.due) == (1, due)
    yard.do(schedules.enable_schedule, "s", UNCONDITIONAL)
    assert len(yard.view.jobs) == 2


def test_terminating_ends_the_current_job_and_waits_for_it(yard):
    yard.add_schedule(recurrence_interval="PT10M")
    yard.kills_work = False
    yard.do(schedules.terminate_schedule, "s", False, UNCONDITIONAL)
    assert (yard.schedule.state, yard.schedule.due, yard.schedule.end_time) == (ScheduleState.TERMINATING, None, None)
    yard.finish("manager")
    assert (yard.job.state, yard.job.terminate_reason) == (JobState.COMPLETED, "TerminateJobSchedule")
    assert (yard.schedule.previous_state, yard.schedule.end_time) == (ScheduleState.ACTIVE, yard.job.end_time)
    with pytest.raises(BatchError) as refusal:
        yard.do(schedules.enable_schedule, "s", UNCONDITIONAL)
    assert refusal.value.code == "JobScheduleCompleted"


@pytest.mark.parametrize("force", [True, False])
def test_deleting_takes_all_its_jobs_and_their_files(yard, force):
    yard.add_schedule(recurrence_interval="PT1S")
    yard.wait(MINUTE)
    yard.finish("manager")
    yard.do(schedules.delete_schedule, "s", force, UNCONDITIONAL)
    assert (yard.view.schedules, yard.view.jobs, yard.view.tasks, yard.directories) == ({}, {}, {}, set())


def test_an_update_affects_only_later_jobs(yard):
    yard.add_schedule(recurrence_interval="PT1H")
    patch = SchedulePatch(schedule=Timetable(recurrence_interval="PT1M"), job_specification=template(priority=7))
    yard.do(schedules.update_schedule, "s", patch, UNCONDITIONAL)
    yard.wait(2 * MINUTE)
    yard.finish("manager")
    assert [job.spec.priority for job in yard.view.jobs.values()] == [0, 7]


def test_the_number_of_a_deleted_job_is_not_used_again(yard):
    yard.add_schedule(recurrence_interval="PT1M")
    yard.do(job_operations.delete_job, "s:job-1", False, UNCONDITIONAL)
    yard.wait(2 * MINUTE)
    assert yard.job.spec.id == "s:job-2"
