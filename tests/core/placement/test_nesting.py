"""Jobs that a task submits on a cluster, and may be waiting for."""

import pytest

from batchyard.model.specs.runs import DEFAULT_POOL, ParentTask, RunSettings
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


def nest(cluster, job, *tasks, parent=("parents", "b"), **task):
    job_key = cluster.core.state.jobs[parent[0]].key
    (node,) = (it.node_id for it in cluster.view.tasks.values() if (it.job, it.id) == (job_key, parent[1]))
    run = RunSettings(parent=ParentTask(job_id=parent[0], task_id=parent[1], node_id=node or "node-000001"))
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
