from datetime import timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import near, preparation, refused, release, retries, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


def wait_for_preparation(job):
    wait_for(lambda: job.preparation_info().state == "completed")
    return job.preparation_info()


def test_preparation_runs_once_on_each_node_that_gets_a_task_and_nowhere_else(scene, gate, journal):
    pool = scene.pool(nodes=3, slots=2, fill="pack")
    job = scene.job(pool, job_preparation_task=preparation(journal.note("$AZ_BATCH_NODE_ID")))
    assert job.statuses() == []

    job.add(*(task(f"t{number}", gate.hold) for number in range(4)))
    gate.open()
    job.wait_completed(4)
    job.run(task("later"))

    assert sorted(journal.lines) == [status.node_id for status in job.statuses()] == pool.node_ids()[:2]


def test_each_job_prepares_a_shared_node_for_itself(scene, journal):
    pool = scene.pool()
    jobs = [scene.job(pool, job_preparation_task=preparation(journal.note("$AZ_BATCH_JOB_ID"))) for _ in range(2)]

    for job in jobs:
        job.run(task("any"))

    assert journal.lines == [job.id for job in jobs]


def test_tasks_stay_preparing_until_preparation_succeeds_and_then_see_its_files(scene, gate):
    pool = scene.pool()
    job = scene.job(pool, job_preparation_task=preparation(f"{gate.hold}; echo staged > input"))
    job.add(task("reader", "cat $AZ_BATCH_JOB_PREP_WORKING_DIR/input"))
    gate.reached()

    waiting, running = job.task("reader"), job.preparation_info()
    assert (waiting.state, waiting.node_info.node_id) == ("preparing", pool.node().id)
    assert waiting.execution_info.start_time is not None
    assert (running.state, running.end_time, running.result) == ("running", None, None)
    gate.open()
    job.finished("reader")
    assert job.file("reader") == "staged\n"


def test_preparation_holds_no_slot_and_is_not_counted_as_a_task(scene, gate):
    pool = scene.pool(slots=2)
    job = scene.job(pool, job_preparation_task=preparation(gate.hold))

    job.add(task("a"), task("b"), task("c"))

    assert job.states() == {"a": "preparing", "b": "preparing", "c": "active"}
    assert (job.counts().running, pool.node().running_task_slots_count) == (2, 2)
    gate.open()
    job.wait_completed(3)
    assert pool.node().total_tasks_run == 3


def test_tasks_run_beside_preparation_that_is_not_waited_for_and_despite_its_failure(scene, gate):
    job = scene.job(job_preparation_task=preparation(f"{gate.hold}; exit 1", wait_for_success=False))

    assert job.run(task("beside")).result == "success"
    assert job.preparation_info().state == "running"
    gate.open()
    assert wait_for_preparation(job).result == "failure"
    assert job.run(task("later")).result == "success"


def test_preparation_is_retried_by_its_own_constraints_and_stays_running_meanwhile(scene, gate):
    second_try = f"test -e tried || {{ touch tried; exit 1; }}; {gate.hold}"
    job = scene.job(job_preparation_task=preparation(second_try, constraints=retries(1)))
    job.add(task("waits"))
    gate.reached()

    info = job.preparation_info()
    assert (info.state, info.retry_count, job.task("waits").state) == ("running", 1, "preparing")
    assert info.last_retry_time is not None
    gate.open()
    assert job.finished("waits").result == "success"


def test_preparation_does_not_take_the_jobs_retry_count(scene):
    job = scene.job(
        job_preparation_task=preparation("exit 1"), constraints=models.BatchJobConstraints(max_task_retry_count=3)
    )
    job.add(task("waits"))

    assert wait_for_preparation(job).retry_count == 0


def test_preparation_that_cannot_start_is_not_retried(scene):
    missing = models.BatchJobPreparationTask(command_line="/no/such/program", constraints=retries(3))
    job = scene.job(job_preparation_task=missing)
    job.add(task("waits"))

    info = wait_for_preparation(job)

    assert (info.failure_info.code, info.exit_code, info.retry_count) == ("CommandProgramNotFound", None, 0)


def test_preparation_that_outlasts_its_limit_is_killed_and_not_retried(scene, gate):
    limit = models.BatchTaskConstraints(max_wall_clock_time=timedelta(seconds=0.2), max_task_retry_count=3)
    job = scene.job(job_preparation_task=preparation(gate.hold, constraints=limit))
    job.add(task("waits"))

    info = wait_for_preparation(job)

    assert (info.failure_info.code, info.retry_count, job.task("waits").state) == ("TaskEnded", 0, "active")


def test_a_node_where_preparation_failed_loses_the_jobs_tasks_but_serves_other_jobs(scene):
    pool = scene.pool(nodes=2)
    bad, good = pool.nodes()
    job = scene.job(pool, job_preparation_task=preparation(f"test $AZ_BATCH_NODE_ID != {bad.id}"))
    other = scene.job(pool)

    for name in ("first", "second"):
        assert job.run(task(name, affinity_info=near(bad))).result == "success"
    other.run(task("unaffected", affinity_info=near(bad)))

    assert [each.node_info.node_id for each in job.tasks()] == [good.id, good.id]
    assert other.task("unaffected").node_info.node_id == bad.id
    failed = job.statuses(filter="jobPreparationTaskExecutionInfo/result eq 'failure'")
    assert [status.node_id for status in failed] == [bad.id]


def test_when_preparation_fails_everywhere_the_task_waits_and_says_so(scene):
    job = scene.job(scene.pool(nodes=2), job_preparation_task=preparation("echo no licence >&2; exit 7"))
    job.add(task("waits"))

    wait_for(lambda: [status.job_preparation_task_execution_info.exit_code for status in job.statuses()] == [7, 7])

    assert (job.read().state, job.task("waits").state, job.counts().running) == ("active", "active", 0)
    why = job.why("waits")
    assert why["stuck"]
    assert "preparation" in why["message"]
    assert why["stderrTail"] == "no licence\n"


def test_a_failed_preparation_bars_its_node_through_a_reboot_until_a_reimage(scene, journal, tmp_path):
    pool = scene.pool()
    job = scene.job(pool, job_preparation_task=preparation(f"{journal.note('try')}; test -e {tmp_path}/fix"))
    job.add(task("waits"))
    wait_for_preparation(job)
    (tmp_path / "fix").touch()

    pool.reboot().result()
    pool.wait_nodes("idle")
    assert (job.task("waits").state, journal.lines) == ("active", ["try"])
    pool.reimage().result()

    assert (job.finished("waits").result, job.preparation_info().result) == ("success", "success")


@pytest.mark.parametrize(
    ("restart", "rerun", "runs"), [("reboot", True, 2), ("reboot", False, 1), ("reimage", False, 2)]
)
def test_after_a_restart_preparation_runs_again_as_asked_and_only_for_a_next_task(scene, journal, restart, rerun, runs):
    pool = scene.pool()
    job = scene.job(
        pool, job_preparation_task=preparation(journal.note("run"), rerun_on_node_reboot_after_success=rerun)
    )
    job.run(task("before"))

    getattr(pool, restart)().result()
    pool.wait_nodes("idle")
    assert len(journal.lines) == 1
    job.run(task("behind"))

    assert len(journal.lines) == runs


def test_preparation_that_a_reboot_cuts_short_runs_again(scene, gate):
    pool = scene.pool()
    job = scene.job(pool, job_preparation_task=preparation(gate.hold, rerun_on_node_reboot_after_success=False))
    job.add(task("waits"))
    gate.reached()

    pool.reboot().result()

    assert [is_alive(pid) for pid in gate.reached(2)] == [False, True]
    gate.open()
    assert job.finished("waits").result == "success"


def test_a_tasks_clock_starts_when_preparation_ends(scene, gate):
    pool = scene.pool(slots=2)
    job = scene.job(pool, job_preparation_task=preparation(gate.hold))
    limit = models.BatchTaskConstraints(max_wall_clock_time=timedelta(seconds=0.2))
    job.add(task("patient", constraints=limit))

    scene.job(pool).run(task("timer", gate.hold, constraints=limit))

    assert job.task("patient").state == "preparing"


def test_what_preparation_leaves_running_lives_until_the_job_ends(scene, journal):
    job = scene.job(job_preparation_task=preparation(f"sleep 600 & {journal.note('$!')}"))
    job.run(task("any"))
    daemon = int(journal.lines[0])
    assert is_alive(daemon)

    job.terminate().result()

    wait_for(lambda: not is_alive(daemon))


@pytest.mark.parametrize(
    ("task_id", "code"), [("Stage", "TaskIdSameAsJobPreparationTask"), ("jobrelease", "TaskIdSameAsJobReleaseTask")]
)
def test_the_ids_of_preparation_and_release_are_reserved(scene, task_id, code):
    job = scene.job(scene.pool(nodes=0), job_preparation_task=preparation(id="stage"), job_release_task=release())

    with refused(409, code):
        job.add(task(task_id))


def test_a_job_with_neither_task_has_no_status_list(scene):
    with refused(409, "JobPreparationTaskOrReleaseTaskNotSpecified"):
        scene.job(scene.pool(nodes=0)).statuses()
