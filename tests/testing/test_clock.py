"""After `advance`, these tests look once: all that was due must have happened."""

from datetime import timedelta
from itertools import pairwise

import pytest
from azure.batch import models

from tests.sdk15.builders import Journal, gang, manager, release, retries, task
from tests.support.waiting import wait_for

HOUR = timedelta(hours=1)
MINUTE = timedelta(minutes=1)


def minutes(span):
    return round(span / MINUTE)


def test_a_schedule_runs_each_of_its_jobs_at_its_hour(yard, batch, scene):
    schedule = scene.schedule(timetable={"recurrence_interval": HOUR}, job_manager_task=manager())

    yard.advance(5 * HOUR, patience=30)

    jobs = [schedule.job(number) for number in range(1, 7)]
    assert len(schedule.job_ids()) == 6
    assert [job.read().state for job in jobs] == ["completed"] * 6
    runs = [job.task("manager").execution_info for job in jobs]
    assert [minutes(later.start_time - earlier.start_time) for earlier, later in pairwise(runs)] == [60] * 5
    assert [minutes(run.end_time - run.start_time) for run in runs] == [0] * 6
    assert minutes(yard.now - runs[-1].end_time) == 0


def test_a_task_is_ended_at_its_limit_and_its_times_show_that(yard, batch, scene, tmp_path):
    job, journal = scene.job(), Journal(tmp_path / "journal")
    limit = models.BatchTaskConstraints(max_wall_clock_time=HOUR)
    job.add(task("slow", f"{journal.note('up')}; sleep 600", constraints=limit))
    journal.wait(1)

    yard.advance(50 * 60, patience=0)
    assert job.task("slow").state == "running"
    yard.advance(3 * HOUR, patience=0)

    ended = batch.get_task(job.id, "slow", expand=["stats"])
    run = ended.execution_info
    assert (ended.state, run.failure_info.code) == ("completed", "TaskEnded")
    assert minutes(run.start_time - ended.creation_time) == 0
    assert minutes(run.end_time - run.start_time) == 60
    assert minutes(ended.task_statistics.wall_clock_time) == 60


def test_a_job_is_released_at_its_limit(yard, scene):
    limit = models.BatchJobConstraints(max_wall_clock_time=HOUR)
    preparation = models.BatchJobPreparationTask(command_line="true")
    job = scene.job(constraints=limit, job_preparation_task=preparation, job_release_task=release())
    job.run(task("quick"))

    yard.advance(2 * HOUR, patience=30)

    ended = job.read()
    assert (ended.state, job.release_info().exit_code) == ("completed", 0)
    assert minutes(ended.execution_info.end_time - ended.creation_time) == 60


def test_a_directory_goes_when_its_retention_ends(yard, scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("kept"))

    yard.advance(timedelta(days=6))
    assert job.directory("kept") in pool.paths()
    yard.advance(timedelta(days=1))
    assert job.directory("kept") not in pool.paths()


def test_a_resize_times_out(yard, scene):
    pool = scene.pool()
    scene.job(pool).add(task("busy", "sleep 600"))
    pool.resize(0, "taskcompletion")

    yard.advance(15 * MINUTE, patience=0)

    assert [error.code for error in pool.read().resize_errors] == ["RemoveNodesFailed"]


def test_autoscale_has_the_samples_of_the_time_that_passed(yard, batch, scene):
    formula = """
        $cpu = $CPUPercent.GetSamplePercent(TimeInterval_Minute * 10);
        $seen = $PendingTasks.GetSamplePercent(TimeInterval_Hour);
        $TargetDedicatedNodes = $seen < 90 ? 1 : 3;
    """
    pool = scene.pool(None, enable_auto_scale=True, auto_scale_formula=formula)

    yard.advance(50 * MINUTE)
    assert len(pool.nodes()) == 1
    yard.advance(12 * MINUTE)

    assert [node.state for node in pool.nodes()] == ["idle"] * 3
    results = dict(part.split("=") for part in pool.read().auto_scale_run.results.split(";"))
    assert float(results["$cpu"]) >= 90


def test_statistics_count_the_time_that_passed(yard, batch, scene):
    pool = scene.pool(2)

    yard.advance(HOUR)

    usage = batch.get_pool(pool.id, expand=["stats"]).pool_statistics.usage_statistics
    assert minutes(usage.dedicated_core_time) == 120


def test_a_silent_gang_stalls(yard, scene, tmp_path):
    job, journal = scene.job(scene.pool(2)), Journal(tmp_path / "journal")
    job.add(gang("silent", f"{journal.note('up')}; sleep 600", options={"stallTimeout": "PT30M"}))
    journal.wait(2)

    yard.advance(HOUR, patience=0)

    assert job.task("silent").execution_info.failure_info.code == "GangStalled"


def test_a_task_that_is_retried_without_end_does_not_hold_the_clock(yard, scene):
    job = scene.job(constraints=models.BatchJobConstraints(max_wall_clock_time=HOUR))
    job.add(task("doomed", "false", constraints=retries(-1)))
    wait_for(lambda: job.task("doomed").execution_info.retry_count)

    yard.advance(2 * HOUR, patience=0.2)

    assert job.read().state == "completed"


@pytest.mark.parametrize("by", [-1, -HOUR, float("nan"), float("inf"), timedelta.max, "PT1H", None, True])
def test_a_bad_duration_is_refused(yard, by):
    with pytest.raises((TypeError, ValueError), match="`by` must be"):
        yard.advance(by)
