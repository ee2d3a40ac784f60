from datetime import timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import preparation, refused, release, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


def test_a_job_reads_back_with_batchs_defaults(scene):
    pool = scene.pool(nodes=0)
    job = scene.job(pool, job_preparation_task=preparation(), job_release_task=release()).read()

    assert (job.state, job.previous_state, job.priority, job.max_parallel_tasks) == ("active", None, 0, -1)
    assert (job.all_tasks_complete_mode, job.task_failure_mode) == ("noaction", "noaction")
    assert (job.constraints.max_task_retry_count, job.constraints.max_wall_clock_time.days) == (0, 10675199)
    assert (job.execution_info.pool_id, job.execution_info.end_time) == (pool.id, None)
    before, behind = job.job_preparation_task, job.job_release_task
    assert (before.id, before.wait_for_success, before.rerun_on_node_reboot_after_success) == (
        "jobpreparation",
        True,
        True,
    )
    assert (behind.id, behind.max_wall_clock_time) == ("jobrelease", timedelta(minutes=15))


def test_a_job_id_is_taken_until_the_job_is_deleted(scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("old"))

    with refused(409, "JobExists"):
        scene.job(pool, id=job.id.upper())
    job.terminate().result()
    with refused(409, "JobCompleted"):
        scene.job(pool, id=job.id)
    job.delete().result()

    again = scene.job(pool, id=job.id)
    assert again.tasks() == []
    assert again.run(task("old")).result == "success"


def test_an_update_keeps_other_fields_but_replaces_constraints_whole(scene):
    job = scene.job(scene.pool(nodes=0), priority=7, constraints=models.BatchJobConstraints(max_task_retry_count=3))

    job.update(constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(hours=1)))

    updated = job.read()
    assert (updated.priority, updated.constraints.max_task_retry_count) == (7, 0)
    assert updated.constraints.max_wall_clock_time == timedelta(hours=1)


def test_replacing_a_job_takes_what_was_read_and_resets_what_is_left_out(batch, scene):
    job = scene.job(scene.pool(nodes=0), priority=7, metadata=[models.BatchMetadataItem(name="a", value="b")])
    read = job.read()
    read.priority = 8

    batch.replace_job(job.id, read)
    assert (job.read().priority, len(job.read().metadata)) == (8, 1)
    batch.replace_job(job.id, models.BatchJob(pool_info=read.pool_info))

    assert (job.read().priority, job.read().metadata) == (0, None)


def test_a_job_changes_pool_only_while_disabled(scene):
    empty, working = scene.pool(nodes=0), scene.pool()
    job = scene.job(empty)
    job.add(task("moved"))

    job.update(pool_info=models.BatchPoolInfo(pool_id=empty.id))
    with refused(409):
        job.update(pool_info=models.BatchPoolInfo(pool_id=working.id))
    job.disable("requeue").result()
    job.update(pool_info=models.BatchPoolInfo(pool_id=working.id))
    job.enable().result()

    assert job.wait_task("moved", "completed").node_info.pool_id == working.id


def test_disabling_with_requeue_stops_tasks_until_the_job_is_enabled(scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    job.disable("requeue").result()
    job.add(task("late"))

    assert (job.read().state, is_alive(pid)) == ("disabled", False)
    assert job.states() == {"held": "active", "late": "active"}
    gate.open()
    job.enable().result()
    assert (job.read().state, job.read().previous_state) == ("active", "disabled")
    assert (job.finished("held").requeue_count, job.finished("late").result) == (1, "success")


def test_disabling_with_terminate_fails_running_tasks_and_keeps_queued_ones(scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold), task("queued"))
    gate.reached()

    job.disable("terminate").result()

    assert job.states() == {"held": "completed", "queued": "active"}
    assert job.finished("held").failure_info.code == "TaskEnded"


def test_disabling_with_wait_lasts_until_running_tasks_finish(scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold), task("queued"))

    disabling = job.disable("wait")

    assert job.read().state == "disabling"
    gate.open()
    disabling.result()
    assert (job.read().state, job.finished("held").result) == ("disabled", "success")
    assert job.task("queued").state == "active"


def test_terminating_a_job_fails_running_tasks_and_leaves_queued_ones_active(scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold), task("queued"))
    (pid,) = gate.reached()

    job.terminate("Enough").result()

    ended = job.read()
    assert (ended.state, ended.previous_state, is_alive(pid)) == ("completed", "active", False)
    assert ended.execution_info.termination_reason == "Enough"
    assert ended.execution_info.end_time >= job.finished("held").end_time
    assert job.finished("held").failure_info.code == "TaskEnded"
    assert job.task("queued").state == "active"


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda job: job.add(task("late")), id="add"),
        pytest.param(lambda job: job.update(priority=1), id="update"),
        pytest.param(lambda job: job.disable("wait"), id="disable"),
        pytest.param(lambda job: job.enable(), id="enable"),
        pytest.param(lambda job: job.terminate(), id="terminate"),
    ],
)
def test_a_completed_job_takes_no_change(scene, change):
    job = scene.job(scene.pool(nodes=0))
    job.terminate().result()

    with refused(409, "JobCompleted"):
        change(job)


def test_deleting_a_job_kills_its_tasks_and_erases_their_files(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("done"))
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    job.delete().result()

    assert not is_alive(pid)
    with refused(404, "JobNotFound"):
        job.task("done")
    wait_for(lambda: f"workitems/{job.id}" not in pool.paths())
    assert pool.node().state == "idle"


def test_a_jobs_wall_clock_limit_runs_from_its_creation(scene):
    limit = timedelta(seconds=0.3)
    job = scene.job(scene.pool(nodes=0), constraints=models.BatchJobConstraints(max_wall_clock_time=limit))

    ended = job.wait("completed")

    assert ended.execution_info.termination_reason == "MaxWallClockTimeExpiry"
    assert ended.execution_info.end_time - ended.creation_time >= limit


def test_lowering_a_jobs_wall_clock_limit_kills_its_running_task(scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    job.update(constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(milliseconds=1)))

    job.wait("completed")
    assert (job.finished("held").result, is_alive(pid)) == ("failure", False)


def test_a_job_set_to_end_with_its_tasks_waits_for_the_last_even_if_some_fail(scene, gate):
    job = scene.job(scene.pool(slots=2))
    job.add(task("held", gate.hold))
    job.run(task("bad", "exit 1"))

    job.update(all_tasks_complete_mode="terminatejob")

    assert job.read().state == "active"
    with refused(400, "InvalidPropertyValue"):
        job.update(all_tasks_complete_mode="noaction")
    gate.open()
    assert job.wait("completed").execution_info.termination_reason == "AllTasksComplete"


def test_a_job_created_to_end_with_its_tasks_waits_for_the_first(scene):
    job = scene.job(all_tasks_complete_mode="terminatejob")
    assert job.read().state == "active"

    job.add(task("only"))

    assert job.wait("completed").execution_info.termination_reason == "AllTasksComplete"
    assert job.counts().succeeded == 1


def test_counts_follow_tasks_and_slots(batch, scene, gate):
    job = scene.job(scene.pool(slots=4))
    job.run(task("good"))
    job.run(task("bad", "exit 1", required_slots=2))
    job.add(task("held", gate.hold, required_slots=3), task("queued", required_slots=4))

    counts = batch.get_job_task_counts(job.id)

    assert counts.task_counts.as_dict() == {"active": 1, "running": 1, "completed": 2, "succeeded": 1, "failed": 1}
    assert counts.task_slot_counts.as_dict() == {"active": 4, "running": 3, "completed": 3, "succeeded": 1, "failed": 2}


def test_jobs_are_listed_by_pool_and_state(batch, scene):
    pool = scene.pool(nodes=0)
    active, ended = scene.job(pool), scene.job(pool)
    ended.terminate().result()

    listed = batch.list_jobs(filter=f"executionInfo/poolId eq '{pool.id}' and state ne 'completed'")

    assert [job.id for job in listed] == [active.id]
