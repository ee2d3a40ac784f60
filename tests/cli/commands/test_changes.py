"""cancel, retry, resize, drain and delete."""

import json

import pytest

from tests.support.waiting import wait_for


def states(quick, *arguments, column):
    return [line.split("\t")[column] for line in quick(*arguments).stdout.splitlines()]


@pytest.mark.slow
def test_cancelling_tasks_leaves_the_job_and_cancelling_the_job_ends_it(quick, yard):
    job = yard.job(("a", "sleep 600"), ("b", "sleep 600"), ("c", "sleep 600"))
    yard.await_counts(job, running=1)

    assert quick("cancel", job, "a", "nonesuch").returncode == 1
    assert states(quick, "tasks", job, column=1) == ["running", "waiting", "waiting"]
    assert json.loads(quick("cancel", job, "a", "A", "--json").stdout) == {"jobId": job, "cancelled": ["a"]}
    yard.await_counts(job, failed=1, running=1)
    assert quick("cancel", job).stdout == f"Cancelled job {job}.\n"
    wait_for(lambda: states(quick, "tasks", job, column=1) == ["failed", "failed", "not-run"])
    again = quick("cancel", job)
    assert (again.returncode, again.stdout) == (0, f"Job {job} had ended already.\n")


def test_retry_runs_the_named_tasks_or_all_that_failed(quick, yard, tmp_path):
    mended = f"test -e {tmp_path}/mended"
    job = yard.job(("a", mended), ("b", mended), ("c", mended), ("fine", "true"))
    yard.await_counts(job, failed=3, succeeded=1)
    (tmp_path / "mended").touch()

    assert "task fine succeeded, and only a failed task" in quick("retry", job, "a", "fine").stderr
    assert quick("retry", job, "a").stdout.startswith("Retrying 1 task ")
    yard.await_counts(job, failed=2, succeeded=2)
    yard.end(job)
    assert json.loads(quick("retry", job, "--json").stdout)["retried"] == 2
    yard.await_counts(job, succeeded=4)
    assert quick("retry", job).stdout == f"Job {job} has nothing to retry. Tasks: 4 succeeded.\n"


def test_a_shrinking_pool_lets_tasks_finish_unless_told_otherwise(quick, yard):
    pool = yard.pool(0)
    job = yard.job(("a", "sleep 600"), pool=pool)
    assert quick("resize", pool, "1").returncode == 0
    yard.await_counts(job, running=1)

    assert quick("resize", pool, "0").stdout == f"Pool {pool} has 1 node, and shrinks to 0 as their tasks end.\n"
    assert states(quick, "tasks", job, column=1) == ["running"]
    assert quick("resize", pool, "0", "--running", "requeue").returncode == 0
    yard.await_counts(job, active=1)
    wait_for(lambda: not yard.nodes(pool))


def test_a_drained_node_finishes_its_task_and_takes_none_until_that_is_undone(quick, yard, latch):
    pool = yard.pool()
    job = yard.job(("a", latch.script), ("b", "true"), pool=pool)
    yard.await_counts(job, running=1)
    node = yard.nodes(pool)[0]["id"]

    assert "It still runs 1 task." in quick("drain", pool, node).stdout
    assert states(quick, "nodes", pool, column=2) == ["draining"]
    latch.open()
    wait_for(lambda: states(quick, "nodes", pool, column=2) == ["drained"])
    assert states(quick, "tasks", job, column=1) == ["succeeded", "waiting"]
    assert quick("drain", pool, node, "--undo").returncode == 0
    yard.await_counts(job, succeeded=2)


def test_a_node_that_is_draining_can_be_told_to_requeue_its_task(quick, yard, latch):
    pool = yard.pool()
    job = yard.job(("a", latch.script), pool=pool)
    yard.await_counts(job, running=1)
    node = yard.nodes(pool)[0]["id"]
    quick("drain", pool, node)
    assert quick("drain", pool, node, "--running=requeue").returncode == 0
    wait_for(lambda: states(quick, "tasks", job, column=1) == ["waiting"])
    assert states(quick, "nodes", pool, column=2) == ["drained"]


def test_a_drain_of_a_machine_that_does_not_exist_says_so(quick):
    result = quick("drain", "0" * 40)
    assert (result.returncode, "the machine does not exist" in result.stderr) == (1, True)


def test_unfinished_work_is_deleted_only_by_force(quick, yard):
    pool = yard.pool()
    idle, busy = yard.job(pool=pool), yard.job(("a", "sleep 600"), pool=pool)
    yard.await_counts(busy, running=1)

    assert f"job {busy} has 1 unfinished task;" in quick("delete", "job", idle, busy).stderr
    assert f"job {busy} has 1 unfinished task on pool" in quick("delete", "pool", pool).stderr
    assert {idle, busy} <= set(states(quick, "jobs", "--unfinished", column=0))
    assert quick("delete", "job", idle, busy, "--force").returncode == 0
    assert quick("delete", "pool", pool).stdout == f"Deleted pool {pool}.\n"
    wait_for(lambda: pool not in states(quick, "pools", column=0))
    wait_for(lambda: not {idle, busy} & set(states(quick, "jobs", column=0)))


@pytest.mark.parametrize(
    "line",
    [
        "logs",
        "logs j t --release",
        "logs j --start-task p",
        "jobs --nodes",
        "tasks j --failed --state running",
        "tasks j t --failed",
        "wait j --timeout soon",
        "wait j --timeout 0",
        "resize p many",
        "drain p n --undo --running cancel",
    ],
)
def test_bad_arguments_are_refused_before_any_id_is_looked_up(quick, line):
    assert quick(*line.split()).returncode == 2


def test_delete_with_only_an_id_says_what_to_type_and_deletes_nothing(cli, yard):
    job = yard.job(("a", "true"))
    result = cli("delete", job, "--force")
    assert result.returncode == 2
    assert f"Did you mean `batchyard delete job {job} --force`?" in result.stderr
    assert cli("jobs", job).returncode == 0
    assert "Did you mean 'pool'?" in cli("delete", "pol", job).stderr
