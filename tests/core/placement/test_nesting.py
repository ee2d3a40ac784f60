"""Jobs that a task submits on a cluster, and may be waiting for."""

import pytest

from batchyard.core.account import users
from batchyard.core.explain import explain
from batchyard.model.specs.runs import DEFAULT_POOL, ParentTask, RunSettings
from batchyard.model.specs.users import UserPatch
from tests.core.cluster import Cluster
from tests.core.runs import submit
from tests.core.yard import gang_of


@pytest.fixture
def cluster():
    """Parents hold all four cores, and more of them wait."""
    cluster = Cluster(hosts=2)
    submit(cluster, "parents", *"abcdef", priority=5)
    assert cluster.load == [2, 2]
    yield cluster
    cluster.store.close()


def nest(cluster, job, *tasks, parent=("parents", "b"), waits=False, **task):
    job_key = cluster.core.state.jobs[parent[0]].key
    (node,) = (it.node_id for it in cluster.view.tasks.values() if (it.job, it.id) == (job_key, parent[1]))
    node = node or "node-000001"
    run = RunSettings(parent=ParentTask(job_id=parent[0], task_id=parent[1], node_id=node, waits=waits))
    cluster.add_job(job, DEFAULT_POOL, run=run)
    cluster.add_tasks(*tasks, job=job, **task)


def running(cluster, job):
    return len(cluster.core.state.jobs[job].placed)


@pytest.mark.parametrize(
    ("task", "load"),
    [
        ({}, [2, 3]),
        ({"required_slots": 2}, [2, 3]),
        ({"gang": gang_of(2)}, [2, 4]),
        ({"gang": gang_of(4)}, [4, 4]),
        ({"gang": gang_of(6, oversubscribe=True)}, [5, 5]),
    ],
)
def test_a_job_starts_beside_its_parent_though_parents_hold_every_core(cluster, task, load):
    nest(cluster, "child", "one", **task)
    assert cluster.load == load


@pytest.mark.parametrize("restarts", [False, True])
def test_the_jobs_of_one_parent_pass_the_queue_with_one_task_at_a_time(cluster, restarts):
    nest(cluster, "first", "one", "two")
    nest(cluster, "second", "one")
    if restarts:
        cluster.restart()
    agent = cluster.agents[1]
    for _ in range(3):
        assert cluster.load == [2, 3]
        cluster.end(agent, agent.workers[-1], 0)
        cluster.exchange(uploads=True)
    assert (cluster.load, running(cluster, "parents")) == ([2, 2], 4)


def test_a_job_does_not_wait_for_its_grandparent_either(cluster):
    nest(cluster, "child", "one")
    nest(cluster, "grandchild", "one", parent=("child", "one"))
    assert cluster.load == [2, 4]


def test_a_job_whose_parent_does_not_run_waits_its_turn(cluster):
    nest(cluster, "child", "one", parent=("parents", "f"))
    assert cluster.load == [2, 2]


def test_only_cores_are_oversold(cluster):
    cluster.add_host(cores=1, gpus=("0",))
    nest(cluster, "first", "one", gpus=1)
    nest(cluster, "second", "one", parent=("parents", "a"), gpus=1)
    assert (running(cluster, "first"), running(cluster, "second")) == (1, 0)


@pytest.fixture
def holders():
    """Two parents hold a GPU each, and there is no other."""
    cluster = Cluster(hosts=0)
    cluster.add_host(cores=4, gpus=("0", "1"))
    submit(cluster, "parents", "a", "b", task={"gpus": 1})
    yield cluster
    cluster.store.close()


def stuck(cluster, *jobs):
    return [cluster.do(explain.is_stuck, job) for job in jobs]


def test_a_job_is_stuck_if_its_waiting_parent_holds_the_gpu_that_it_needs(holders):
    nest(holders, "child", "one", waits=True, gpus=2)
    reason = holders.do(explain.explain_task, "child", "one")
    assert (reason.code, reason.stuck) == ("HeldByParent", True)
    assert "Job parents holds" in reason.message


def test_a_job_whose_parent_goes_on_without_it_is_not_stuck(holders):
    nest(holders, "child", "one", gpus=2)
    assert stuck(holders, "child") == [False]


def test_once_all_the_holders_wait_the_newest_job_is_stuck_and_its_parents_end_frees_the_other(holders):
    nest(holders, "first", "one", parent=("parents", "a"), waits=True, gpus=1)
    assert stuck(holders, "first") == [False]
    nest(holders, "second", "one", waits=True, gpus=1)
    assert stuck(holders, "first", "second") == [False, True]
    (agent,) = holders.agents
    holders.end(agent, agent.workers[-1], 1)
    holders.exchange(uploads=True)
    assert running(holders, "first") + running(holders, "second") == 1
    assert stuck(holders, "first", "second") == [False, False]


def test_a_job_that_its_own_parent_holds_back_is_stuck_and_spares_a_newer_one(holders):
    nest(holders, "first", "one", parent=("parents", "a"), waits=True, gpus=2)
    nest(holders, "second", "one", waits=True, gpus=1)
    assert stuck(holders, "first", "second") == [True, False]


def test_a_job_that_its_grandparent_holds_back_is_stuck_and_spares_a_newer_one(holders):
    nest(holders, "child", "one", parent=("parents", "a"), waits=True)
    nest(holders, "grandchild", "one", parent=("child", "one"), waits=True, gpus=2)
    nest(holders, "other", "one", waits=True, gpus=1)
    assert stuck(holders, "grandchild", "other") == [True, False]


def test_a_holder_whose_own_job_runs_will_make_room_unless_that_waits_too(holders):
    nest(holders, "first", "one", parent=("parents", "a"), waits=True, gpus=1)
    nest(holders, "second", "one", waits=True)
    assert stuck(holders, "first") == [False]
    nest(holders, "third", "one", parent=("second", "one"), waits=True, gpus=1)
    assert stuck(holders, "first", "third") == [False, True]


def test_the_newest_job_is_stuck_if_waiting_parents_fill_their_owners_cap(holders):
    holders.do(users.update, "admin", UserPatch(max_cores=2))
    nest(holders, "first", "one", parent=("parents", "a"), waits=True)
    assert stuck(holders, "first") == [False]
    nest(holders, "second", "one", waits=True)
    assert stuck(holders, "first", "second") == [False, True]
