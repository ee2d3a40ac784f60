from datetime import UTC, datetime, timedelta

import pytest
from azure.batch import models
from azure.core import MatchConditions

from tests.sdk15.builders import manager, refused, task
from tests.support.processes import is_alive

DAILY = {"recurrence_interval": timedelta(days=1)}
EVERY_SECOND = {"recurrence_interval": timedelta(seconds=1)}
FUTURE = datetime(2999, 1, 1, tzinfo=UTC)
NOWHERE = {"pool_info": models.BatchPoolInfo(pool_id="absent")}


def retime(batch, schedule, **timetable):
    update = models.BatchJobScheduleUpdateOptions(schedule=models.BatchJobScheduleConfiguration(**timetable))
    batch.update_job_schedule(schedule.id, update)


def test_the_first_job_comes_at_once_and_the_next_is_due_an_interval_later(batch, scene):
    schedule = scene.schedule(timetable=DAILY, priority=7)
    job, read = schedule.job(1), schedule.read()

    assert (read.state, read.previous_state, batch.job_schedule_exists(schedule.id)) == ("active", None, True)
    assert read.execution_info.next_run_time == read.creation_time + timedelta(days=1)
    assert (read.execution_info.recent_job.id, read.execution_info.recent_job.url) == (job.id, job.read().url)
    assert (job.read().priority, read.job_specification.max_parallel_tasks) == (7, -1)
    job.run(task("who", "echo $AZ_BATCH_JOB_ID"))
    assert job.file("who") == f"{schedule.id}:job-1\n"


def test_a_schedule_without_an_interval_completes_with_its_one_job(scene):
    schedule = scene.schedule(job_manager_task=manager())

    info = schedule.wait("completed").execution_info

    assert schedule.job_ids(filter="state eq 'completed'") == schedule.job_ids() == [f"{schedule.id}:job-1"]
    assert (info.next_run_time, info.end_time >= schedule.job(1).read().execution_info.end_time) == (None, True)


def test_jobs_recur_one_after_another(scene):
    schedule = scene.schedule(timetable=EVERY_SECOND, job_manager_task=manager())

    second = schedule.job(2).wait("completed")

    assert second.creation_time >= schedule.job(1).read().execution_info.end_time
    assert schedule.job_ids(max_results=1)[:2] == [f"{schedule.id}:job-1", second.id]


def test_a_job_that_is_due_waits_for_the_one_before_and_takes_the_newest_settings(batch, scene):
    overdue = scene.schedule(timetable=EVERY_SECOND, **NOWHERE)
    clock = scene.schedule(timetable=EVERY_SECOND, constraints={"maxWallClockTime": "PT0.01S"}, **NOWHERE)
    update = models.BatchJobScheduleUpdateOptions(job_specification=models.BatchJobSpecification(priority=9, **NOWHERE))
    batch.update_job_schedule(overdue.id, update)
    clock.job(2)
    assert overdue.job_ids() == [f"{overdue.id}:job-1"]

    overdue.job(1).terminate().result()

    assert [overdue.job(number).read().priority for number in (1, 2)] == [0, 9]


def test_no_job_comes_before_its_time_nor_while_the_schedule_is_disabled(batch, scene):
    schedule = scene.schedule(timetable={"do_not_run_until": FUTURE}, **NOWHERE)
    batch.disable_job_schedule(schedule.id)
    assert (schedule.read().state, schedule.read().execution_info.next_run_time) == ("disabled", FUTURE)
    retime(batch, schedule, **DAILY)
    assert (schedule.job_ids(), schedule.read().execution_info.recent_job) == ([], None)

    batch.enable_job_schedule(schedule.id)

    assert (schedule.job(1).read().state, schedule.read().previous_state) == ("active", "disabled")


def test_a_schedule_whose_last_time_has_passed_completes_without_a_job(scene):
    schedule = scene.schedule(timetable={"do_not_run_after": datetime(2001, 1, 1, tzinfo=UTC), **DAILY}, **NOWHERE)

    schedule.wait("completed")

    assert schedule.job_ids() == []


def test_terminating_a_schedule_ends_its_job_and_closes_it_to_changes(batch, scene, gate):
    schedule = scene.schedule(timetable=DAILY, job_manager_task=manager(gate.hold))
    (pid,) = gate.reached()

    schedule.terminate().result()

    read = schedule.read()
    assert (read.state, read.previous_state, read.execution_info.next_run_time) == ("completed", "active", None)
    assert (schedule.job(1).read().execution_info.termination_reason, is_alive(pid)) == ("TerminateJobSchedule", False)
    with refused(409, "JobScheduleCompleted"):
        batch.enable_job_schedule(schedule.id)


def test_deleting_a_schedule_deletes_its_jobs(scene, gate):
    schedule = scene.schedule(timetable=DAILY, job_manager_task=manager(gate.hold))
    job, (pid,) = schedule.job(1), gate.reached()

    schedule.delete().result()

    assert not is_alive(pid)
    with refused(404, "JobScheduleNotFound"):
        schedule.read()
    with refused(404, "JobNotFound"):
        job.read()


def test_schedules_are_listed_by_filter_across_pages_and_each_has_its_own_jobs(batch, scene, unique_id):
    prefix = unique_id()
    waiting = [
        scene.schedule(timetable={"do_not_run_until": FUTURE}, schedule_id=prefix + end, **NOWHERE) for end in "ab"
    ]
    running = [scene.schedule(schedule_id=prefix + end, **NOWHERE) for end in ("", "-c")]

    later = f"startswith(id,'{prefix}') and schedule/doNotRunUntil gt datetime'2900-01-01'"
    found = list(batch.list_job_schedules(filter=later, select=["id"], max_results=1))

    assert [(each.id, each.state) for each in found] == [(each.id, None) for each in waiting]
    assert [each.job_ids() for each in running] == [[f"{each.id}:job-1"] for each in running]


def test_what_was_read_replaces_a_schedule_once_under_its_etag(batch, scene):
    schedule = scene.schedule(timetable=DAILY, job_manager_task=manager(), **NOWHERE)
    read = schedule.read()
    unchanged = {"etag": read.etag, "match_condition": MatchConditions.IfNotModified}
    with refused(304):
        schedule.read(etag=read.etag, match_condition=MatchConditions.IfModified)

    batch.replace_job_schedule(schedule.id, read, **unchanged)

    assert (schedule.read().job_specification, schedule.read().schedule) == (read.job_specification, read.schedule)
    with refused(412, "ConditionNotMet"):
        batch.replace_job_schedule(schedule.id, read, **unchanged)


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("schedule", "schedule", "JobScheduleExists"),
        ("schedule", "job", "JobScheduleWithSameIdExists"),
        ("job", "schedule", "JobWithSameIdExists"),
    ],
)
def test_jobs_and_schedules_share_their_ids(scene, unique_id, first, second, code):
    make = {
        "job": lambda name: scene.job(id=name, **NOWHERE),
        "schedule": lambda name: scene.schedule(schedule_id=name, **NOWHERE),
    }
    name = make[first](unique_id()).id

    with refused(409, code):
        make[second](name.upper())
