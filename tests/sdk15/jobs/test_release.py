from datetime import timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import preparation, refused, release, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


def released_by(script, prepared_by="true", **settings):
    return {"job_preparation_task": preparation(prepared_by), "job_release_task": release(script, **settings)}


@pytest.fixture
def noted(journal):
    """Job settings under which release notes its node in the journal."""
    return released_by(journal.note("$AZ_BATCH_NODE_ID"))


def test_release_needs_a_preparation_task(scene):
    with refused(400, "MissingRequiredProperty") as caught:
        scene.job(scene.pool(nodes=0), job_release_task=release())

    assert "jobPreparationTask" in caught.value.message


def test_release_may_not_be_given_more_than_fifteen_minutes(scene):
    with refused(400, "InvalidPropertyValue") as caught:
        scene.job(scene.pool(nodes=0), **released_by("true", max_wall_clock_time=timedelta(minutes=16)))

    assert "maxWallClockTime" in caught.value.message


def test_release_runs_neither_when_the_last_task_finishes_nor_on_disable(scene, noted):
    job = scene.job(**noted)

    job.run(task("last"))
    job.disable("terminate").result()

    assert job.release_info() is None


ENDINGS = {
    "Done": lambda job: job.terminate("Done").result(),
    "AllTasksComplete": lambda job: job.update(all_tasks_complete_mode="terminatejob"),
    "TaskFailed": lambda job: job.add(task("bad", "exit 1")),
    "MaxWallClockTimeExpiry": lambda job: job.update(
        constraints=models.BatchJobConstraints(max_wall_clock_time=timedelta(milliseconds=1))
    ),
}


@pytest.mark.parametrize("reason", ENDINGS)
def test_release_runs_however_the_job_ends(scene, journal, noted, reason):
    job = scene.job(task_failure_mode="performexitoptionsjobaction", **noted)
    job.run(task("work"))

    ENDINGS[reason](job)

    assert job.wait("completed").execution_info.termination_reason == reason
    assert (len(journal.lines), job.release_info().result) == (1, "success")


def test_release_starts_only_once_the_running_tasks_are_dead(scene, gate, second_gate):
    job = scene.job(**released_by("true"))
    job.add(task("lingers", gate.hold_until_terminated(f"{second_gate.hold}; exit 1")))
    gate.reached()

    terminating = job.terminate()
    second_gate.reached()
    second_gate.open()

    terminating.result()
    assert job.release_info().start_time >= job.finished("lingers").end_time


def test_release_runs_once_on_each_prepared_node_and_nowhere_else(scene, gate, journal, noted):
    pool = scene.pool(nodes=3, slots=2, fill="pack")
    job = scene.job(pool, **noted)
    job.add(*(task(f"t{number}", gate.hold) for number in range(4)))
    gate.reached(4)

    job.terminate().result()
    job.delete().result()

    assert sorted(journal.lines) == pool.node_ids()[:2]


def test_a_job_without_tasks_is_neither_prepared_nor_released(scene, journal, noted):
    job = scene.job(**noted)

    job.terminate().result()

    assert (job.read().state, job.statuses(), journal.lines) == ("completed", [], [])


def test_the_job_stays_terminating_while_release_runs(scene, gate):
    job = scene.job(**released_by(gate.hold))
    job.run(task("work"))

    terminating = job.terminate("Enough")
    gate.reached()

    info = job.read().execution_info
    assert (job.read().state, info.termination_reason, info.end_time) == ("terminating", "Enough", None)
    assert (job.release_info().state, job.release_info().result) == ("running", None)
    with refused(409, "JobBeingTerminated"):
        job.add(task("late"))
    gate.open()
    terminating.result()
    assert job.read().state == "completed"


def test_deleting_an_unfinished_job_runs_release_and_then_removes_its_status_and_files(scene, gate):
    pool = scene.pool()
    job = scene.job(pool, **released_by(gate.hold))
    job.run(task("work"))

    deleting = job.delete()
    gate.reached()

    assert job.read().state == "deleting"
    with refused(409, "JobBeingDeleted"):
        job.update(priority=1)
    gate.open()
    deleting.result()
    with refused(404, "JobNotFound"):
        job.statuses()
    wait_for(lambda: f"workitems/{job.id}" not in pool.paths())


def test_a_forced_termination_completes_at_once_and_release_still_runs(scene, gate):
    job = scene.job(**released_by(gate.hold))
    job.run(task("work"))

    job.terminate(force=True).result()

    assert job.read().state == "completed"
    gate.reached()
    gate.open()
    wait_for(lambda: job.release_info().result == "success")


def test_a_forced_deletion_skips_release(scene, journal, noted):
    pool = scene.pool()
    job = scene.job(pool, **noted)
    job.run(task("work"))

    job.delete(force=True).result()

    wait_for(lambda: f"workitems/{job.id}" not in pool.paths())
    assert journal.lines == []


def test_release_runs_after_a_failed_preparation(scene):
    job = scene.job(**released_by("true", prepared_by="exit 1"))
    job.add(task("waits"))
    wait_for(lambda: job.preparation_info().result == "failure")

    job.terminate().result()

    assert job.release_info().result == "success"


def test_preparation_that_still_runs_when_the_job_ends_is_killed_and_released(scene, gate):
    job = scene.job(**released_by("true", prepared_by=gate.hold))
    job.add(task("waits"))
    (pid,) = gate.reached()

    job.terminate().result()

    assert (job.preparation_info().failure_info.code, is_alive(pid)) == ("TaskEnded", False)
    assert job.release_info().result == "success"


@pytest.mark.parametrize(
    ("restart", "prepared_again", "releases"), [("reboot", False, 1), ("reimage", False, 0), ("reimage", True, 1)]
)
def test_a_reimaged_node_is_released_only_if_it_was_prepared_again(
    scene, journal, noted, restart, prepared_again, releases
):
    pool = scene.pool()
    job = scene.job(pool, **noted)
    job.run(task("before"))
    getattr(pool, restart)().result()
    pool.wait_nodes("idle")
    if prepared_again:
        job.run(task("behind"))

    job.terminate().result()

    assert len(journal.lines) == releases


def test_release_that_a_reboot_cuts_short_runs_again(scene, gate):
    pool = scene.pool()
    job = scene.job(pool, **released_by(gate.hold))
    job.run(task("work"))
    terminating = job.terminate()
    gate.reached()

    pool.reboot().result()

    assert [is_alive(pid) for pid in gate.reached(2)] == [False, True]
    gate.open()
    terminating.result()
    assert job.release_info().result == "success"


def test_release_that_outlasts_its_limit_is_killed_and_the_job_completes(scene, gate):
    job = scene.job(**released_by(gate.hold, max_wall_clock_time=timedelta(seconds=0.2)))
    job.run(task("work"))

    job.terminate().result()

    assert (job.read().state, job.release_info().failure_info.code) == ("completed", "TaskEnded")


def test_a_failed_release_is_reported_and_not_retried(scene, journal):
    retrying = models.BatchJobConstraints(max_task_retry_count=3)
    job = scene.job(constraints=retrying, **released_by(f"{journal.note('try')}; exit 4"))
    job.run(task("work"))

    job.terminate().result()

    info = job.release_info()
    assert (info.result, info.exit_code, info.failure_info.code) == ("failure", 4, "FailureExitCode")
    assert (job.read().state, journal.lines) == ("completed", ["try"])


def test_release_neither_needs_nor_holds_a_slot(scene, gate, second_gate):
    pool = scene.pool()
    job, other = scene.job(pool, **released_by(gate.hold)), scene.job(pool)
    job.run(task("work"))
    other.add(task("holder", second_gate.hold))

    terminating = job.terminate()

    gate.reached()
    second_gate.open()
    assert other.run(task("next")).result == "success"
    gate.open()
    terminating.result()


def test_the_status_leads_to_both_logs_through_the_node_file_routes(scene):
    pool = scene.pool()
    job = scene.job(
        pool, **released_by("cat $AZ_BATCH_JOB_PREP_DIR/stdout.txt; echo cleared", prepared_by="echo staged")
    )
    job.run(task("work"))
    job.terminate().result()

    node, (status,) = pool.node(), job.statuses()
    before, behind = status.job_preparation_task_execution_info, status.job_release_task_execution_info

    assert (status.pool_id, status.node_id, status.node_url) == (pool.id, node.id, node.url)
    assert before.task_root_directory_url == f"{node.url}/files/{job.directory('jobpreparation')}"
    assert pool.file(f"{before.task_root_directory}/stdout.txt") == "staged\n"
    assert pool.file(f"{behind.task_root_directory}/stdout.txt") == "staged\ncleared\n"
    assert before.start_time <= before.end_time <= behind.start_time <= behind.end_time


def test_the_status_list_outlives_its_nodes_and_a_removed_node_is_not_released(scene, gate, journal, noted):
    pool = scene.pool(nodes=2)
    removed, kept = pool.node_ids()
    job = scene.job(pool, **noted)
    job.add(task("a", gate.hold), task("b", gate.hold))
    gate.open()
    job.wait_completed(2)

    pool.remove(removed).result()
    job.terminate().result()
    pool.resize(0).result()

    statuses = job.statuses(max_results=1)
    assert [(each.node_id, each.job_preparation_task_execution_info.exit_code) for each in statuses] == [
        (removed, 0),
        (kept, 0),
    ]
    assert [each.job_release_task_execution_info is not None for each in statuses] == [False, True]
    assert journal.lines == [kept]
