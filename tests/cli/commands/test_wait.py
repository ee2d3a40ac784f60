"""wait."""

import json

import pytest

from tests.support.waiting import wait_for

RELEASED = {"jobPreparationTask": {"commandLine": "true"}, "onAllTasksComplete": "terminatejob"}


def test_a_job_with_no_task_yet_is_waited_for_and_may_stay_active(cli, yard):
    job = yard.job()
    waiter = cli.start("wait", job, "--json")
    assert b"has no tasks yet" in waiter.stderr.readline()
    yard.add_tasks(job, ("a", "true"), ("b", "true"))

    result = cli.finish(waiter)
    assert result.returncode == 0
    assert json.loads(result.stdout).items() >= {"result": "succeeded", "succeeded": 2}.items()
    assert yard.client.get(f"/jobs/{job}")["state"] == "active"


@pytest.mark.slow
def test_work_that_can_never_finish_fails_with_the_reason(cli, quick, yard, latch, tmp_path):
    child = {"id": "child", "commandLine": "true", "dependsOn": {"taskIds": ["parent"]}}
    orphaned = yard.job(("parent", f"test -e {tmp_path}/mended"), child)
    mixed = yard.job({"id": "huge", "commandLine": "true", "requiredSlots": 8}, ("other", latch.script))
    patient = cli.start("wait", orphaned, "--patient")
    waiters = [cli.start("wait", *names) for names in ([orphaned], [orphaned, "parent"], [mixed, "huge"])]

    whole, parent, huge = map(cli.finish, waiters)
    assert [result.returncode for result in (whole, parent, huge)] == [1, 1, 1]
    assert b"can never finish" in whole.stdout
    assert "waits for parent, which failed" in whole.stderr
    assert "[FailureExitCode]" in parent.stderr
    assert "[NeverFits]" in huge.stderr
    wait_for(lambda: b"[ParentFailed]" in patient.stderr.readline())
    (tmp_path / "mended").touch()
    quick("retry", orphaned)
    assert cli.finish(patient).returncode == 0


@pytest.mark.slow
def test_a_failed_release_a_cancelled_job_and_a_deleted_one_are_no_success(cli, quick, yard):
    unreleased = yard.job(("a", "true"), jobReleaseTask=yard.shell("exit 4"), **RELEASED)
    cancelled, deleted = yard.job(("a", "true"), pool=yard.pool(0)), yard.job()
    quick("cancel", cancelled)
    waiters = [cli.start("wait", job) for job in (unreleased, cancelled, deleted)]
    assert b"has no tasks yet" in waiters[2].stderr.readline()
    quick("delete", "job", deleted)

    results = list(map(cli.finish, waiters))
    assert [result.returncode for result in results] == [1, 1, 1]
    assert "Job release failed on node-" in results[0].stderr
    assert b"was cancelled. Tasks: 1 not run" in results[1].stdout
    assert b"was deleted" in results[2].stdout


def test_a_timeout_leaves_the_work_running(cli, yard):
    job = yard.job(("a", "sleep 600"))
    yard.await_counts(job, running=1)

    assert cli("wait", job, "--timeout", "0.3s").returncode == 124
    yard.await_counts(job, running=1)


@pytest.mark.slow
def test_wait_and_logs_outlast_a_crash_of_the_server(alone, own_server, own_yard, latch):
    alone.environment |= own_server.environment
    job = own_yard.job()
    waiter, follower = alone.start("wait", job), alone.start("logs", "-f", job)
    assert b"has no tasks yet" in waiter.stderr.readline()
    own_yard.add_tasks(job, ("a", f"echo before; {latch.script}; echo after"))
    assert follower.stdout.readline() == b"[a] before\n"

    own_server.kill()
    latch.open()
    own_server.start()

    assert alone.finish(waiter).returncode == 0
    followed = alone.finish(follower)
    assert (followed.returncode, followed.stdout) == (0, b"[a] after\n")
