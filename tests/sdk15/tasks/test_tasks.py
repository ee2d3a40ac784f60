from datetime import timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import Gate, refused, retries, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

# Fails until its third try, which it can only know from a directory that the tries share.
THIRD_TIME_LUCKY = 'echo try >> tries; [ "$(wc -l < tries)" -eq 3 ]'


def test_a_queued_task_reads_back_with_batchs_defaults_and_its_jobs_retry_count(scene):
    job = scene.job(scene.pool(nodes=0), constraints=models.BatchJobConstraints(max_task_retry_count=2))
    job.add(task("Plain"))

    read = job.task("PLAIN")

    assert (read.id, read.state, read.previous_state, read.node_info) == ("Plain", "active", None, None)
    assert (read.constraints.max_task_retry_count, read.constraints.retention_time) == (2, timedelta(days=7))
    assert read.execution_info.as_dict() == {"retryCount": 0, "requeueCount": 0}
    assert (read.required_slots, read.user_identity.auto_user.scope) == (1, "pool")
    with refused(409, "TaskExists"):
        job.add(task("plain"))


def test_a_task_that_succeeds_tells_where_and_when_it_ran_and_keeps_its_etag(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("good", gate.hold))
    running = job.task("good")
    gate.open()

    done = job.wait_task("good", "completed")

    info, node = done.execution_info, pool.node()
    assert (running.state, running.execution_info.result, done.previous_state) == ("running", None, "running")
    assert (info.exit_code, info.result, info.failure_info) == (0, "success", None)
    assert done.creation_time <= info.start_time <= info.end_time
    assert (done.node_info.node_id, done.node_info.node_url) == (node.id, node.url)
    assert done.node_info.task_root_directory == job.directory("good")
    assert done.etag == running.etag


@pytest.mark.parametrize(("script", "exit_code"), [("exit 3", 3), ("kill -KILL $$", 137)])
def test_a_task_that_fails_keeps_its_exit_code(scene, script, exit_code):
    info = scene.job().run(task("bad", script))

    assert (info.result, info.exit_code) == ("failure", exit_code)
    assert (info.failure_info.category, info.failure_info.code) == ("usererror", "FailureExitCode")
    assert info.failure_info.details is not None


def test_a_limit_of_n_retries_gives_one_more_run(scene, journal):
    info = scene.job().run(task("bad", f"{journal.note('try')}; exit 1", constraints=retries(2)))

    assert (info.result, info.retry_count, info.requeue_count, len(journal.lines)) == ("failure", 2, 0, 3)
    assert info.last_retry_time is not None


@pytest.mark.parametrize("limit", [5, -1])
def test_retries_share_a_directory_and_stop_at_success(scene, limit):
    info = scene.job(scene.pool(nodes=2)).run(task("flaky", THIRD_TIME_LUCKY, constraints=retries(limit)))

    assert (info.result, info.exit_code, info.retry_count, info.failure_info) == ("success", 0, 2, None)


def test_a_requeued_task_starts_in_an_empty_directory(scene, gate):
    job = scene.job()
    job.add(task("held", f"ls; touch leftover; {gate.hold}"))
    gate.reached()
    job.disable("requeue").result()
    gate.open()

    job.enable().result()

    assert (job.finished("held").requeue_count, job.file("held")) == (1, "")


def test_a_task_that_outlasts_its_wall_clock_limit_is_killed_and_not_retried(scene, gate):
    limit = timedelta(seconds=0.3)
    constraints = models.BatchTaskConstraints(max_wall_clock_time=limit, max_task_retry_count=3)

    info = scene.job().run(task("slow", gate.hold, constraints=constraints))

    assert (info.result, info.failure_info.code, info.retry_count) == ("failure", "TaskEnded", 0)


def test_a_running_tasks_limit_can_be_lowered(batch, scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()
    read = job.task("held")
    read.constraints = models.BatchTaskConstraints(max_wall_clock_time=timedelta(milliseconds=1))

    batch.replace_task(job.id, "held", read)

    assert (job.finished("held").failure_info.code, is_alive(pid)) == ("TaskEnded", False)
    assert job.task("held").etag != read.etag


def test_terminating_a_queued_task_completes_it_without_a_run(batch, scene):
    job = scene.job(scene.pool(nodes=0))
    job.add(task("queued"))

    batch.terminate_task(job.id, "queued")

    info = job.task("queued").execution_info
    assert (info.result, info.failure_info.code, info.start_time, info.exit_code) == (
        "failure",
        "TaskEnded",
        None,
        None,
    )
    assert info.end_time is not None
    with refused(409, "TaskCompleted"):
        batch.terminate_task(job.id, "queued")


def test_terminating_a_running_task_frees_its_slot_without_a_retry(batch, scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold, constraints=retries(3)), task("next"))
    (pid,) = gate.reached()

    batch.terminate_task(job.id, "held")

    info = job.finished("held")
    assert (info.failure_info.code, info.retry_count, is_alive(pid)) == ("TaskEnded", 0, False)
    assert job.finished("next").result == "success"


def test_a_reactivated_task_starts_afresh(batch, scene):
    job = scene.job()
    job.run(task("mended", "ls; touch leftover; test -e $AZ_BATCH_NODE_SHARED_DIR/fix", constraints=retries(1)))
    job.run(task("fix", "touch $AZ_BATCH_NODE_SHARED_DIR/fix"))

    batch.reactivate_task(job.id, "mended")

    info = job.finished("mended")
    assert (info.result, info.retry_count, info.failure_info, job.file("mended")) == ("success", 0, None, "")
    assert (job.counts().succeeded, job.counts().failed) == (2, 0)


def test_only_a_failed_task_of_an_unfinished_job_can_be_reactivated(batch, scene, gate):
    job = scene.job()
    job.run(task("good"))
    job.run(task("bad", "exit 1"))
    job.add(task("held", gate.hold))

    with refused(409, "TaskSucceeded"):
        batch.reactivate_task(job.id, "good")
    with refused(409, "TaskNotCompleted"):
        batch.reactivate_task(job.id, "held")
    job.terminate().result()
    with refused(409, "JobCompleted"):
        batch.reactivate_task(job.id, "bad")


def test_deleting_a_running_task_kills_it_and_erases_its_directory(batch, scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    batch.delete_task(job.id, "held")

    with refused(404, "TaskNotFound"):
        job.task("held")
    wait_for(lambda: not is_alive(pid) and job.directory("held") not in pool.paths())
    assert sum(job.counts().values()) == 0


def test_a_deleted_tasks_id_is_free_at_once(batch, scene, gate):
    job = scene.job(scene.pool(slots=2))
    job.add(task("reused", f"echo first; {gate.hold}"))
    (pid,) = gate.reached()

    batch.delete_task(job.id, "reused")
    job.run(task("reused", "echo second"))

    wait_for(lambda: not is_alive(pid))
    assert job.file("reused") == "second\n"


def test_a_directory_goes_when_its_retention_ends_and_the_task_stays(batch, scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("kept"))

    job.run(task("brief", constraints=models.BatchTaskConstraints(retention_time=timedelta(seconds=0.2))))

    wait_for(lambda: job.directory("brief") not in pool.paths())
    assert job.directory("kept") in pool.paths()
    assert job.task("brief").execution_info.result == "success"
    with refused(409, "TaskFilesCleanedup"):
        list(batch.list_task_files(job.id, "brief"))


def test_the_end_of_a_failed_tasks_stderr_outlives_its_node(batch, scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("bad", "seq 100000 >&2; echo out of memory >&2; exit 1"))

    pool.resize(0).result()

    with refused(409, "TaskFilesUnavailable"):
        list(batch.list_task_files(job.id, "bad"))
    assert job.why("bad")["stderrTail"].endswith("100000\nout of memory\n")
    assert [failed["taskId"] for failed in job.why()["failed"]] == ["bad"]


def test_tasks_are_listed_by_result_with_only_the_fields_selected(batch, scene):
    job = scene.job()
    job.add(task("good"), task("bad", "exit 2"))
    job.wait_completed(2)

    failed = batch.list_tasks(job.id, filter="executionInfo/result eq 'failure'", select=["id", "state"])

    assert [each.as_dict() for each in failed] == [{"id": "bad", "state": "completed"}]


def test_a_deleted_task_s_last_acts_do_not_reach_a_new_task_with_its_id(scene, batch, gate, tmp_path):
    job, dying = scene.job(scene.pool(slots=2)), Gate(tmp_path / "dying")
    job.add(task("t", gate.hold_until_terminated(f'{dying.hold}; touch "$AZ_BATCH_TASK_WORKING_DIR/stale"; exit')))
    gate.reached()
    batch.delete_task(job.id, "t")
    (old,) = dying.reached()
    job.add(task("t", f"! kill -0 {old} && ls"))
    dying.open()
    assert job.finished("t").exit_code == 0
    assert "stale" not in job.file("t")
