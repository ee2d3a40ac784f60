"""Machines that are taken while work waits, and given back when idle."""

import pytest

from batchyard.core import elasticity
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.protocol.fleet import Shape
from batchyard.model.sizes import GIB
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.specs.jobs import PreparationTask
from batchyard.model.specs.runs import DEFAULT_POOL
from batchyard.model.times import DAY, HOUR, SECOND
from tests.core.cluster import Cluster
from tests.core.runs import cancel, delete, submit


@pytest.fixture
def cluster():
    cluster = Cluster(hosts=0, elastic=True)
    yield cluster
    cluster.store.close()


def wanted(cluster):
    cluster.wait(2 * SECOND)
    return list(cluster.told.wanted)


def idle(cluster, ticks=elasticity.IDLE_TIME):
    cluster.wait(2 * SECOND)
    cluster.wait(ticks)


def test_no_machine_is_wanted_until_work_waits_nor_after_it_is_cancelled(cluster):
    assert wanted(cluster) == []
    submit(cluster, "job", task={"required_slots": 3, "memory": "8G", "gpus": 0.5})
    assert wanted(cluster) == [Shape(cores=3, memory=8 * GIB, gpus=1)]
    cancel(cluster, "job")
    assert wanted(cluster) == []


def test_the_first_machine_shows_how_many_more_a_sweep_needs(cluster):
    submit(cluster, "job", *map(str, range(11)))
    assert wanted(cluster) == [Shape(count=1)]
    cluster.join(cores=4)
    cluster.deliver_reports(cluster.agents[0])
    assert (cluster.load, cluster.told.wanted) == ([0], (Shape(count=2),))
    for _ in range(3):
        cluster.add_host(cores=4)
    assert (cluster.load, wanted(cluster), len(cluster.spare)) == ([4, 4, 3], [], 1)


def test_only_so_many_are_asked_for_at_once(cluster):
    cluster.add_host(cores=1)
    submit(cluster, "job", *map(str, range(elasticity.MOST_WANTED + 5)))
    wanted(cluster)
    assert wanted(cluster) == [Shape(count=elasticity.MOST_WANTED)]


def test_a_jobs_limit_on_parallel_tasks_limits_its_machines(cluster):
    for _ in range(4):
        cluster.add_host()
    submit(cluster, "job", *map(str, range(9)), max_parallel_tasks=3)
    assert (wanted(cluster), cluster.load) == ([], [2, 1])


def test_a_task_for_a_gpu_takes_the_machine_that_has_one(cluster):
    small, big = cluster.add_host(), cluster.add_host(gpus=("0",))
    submit(cluster, "job", task={"gpus": 1})
    assert (wanted(cluster), cluster.agents, cluster.spare, cluster.load) == ([], [big], [small], [1])


def test_a_gang_keeps_its_machines_while_it_waits_for_the_last(cluster):
    for _ in range(2):
        cluster.add_host()
    submit(cluster, "job", task={"gang": GangSpec(roles=(Role(name="worker", num_tasks=3, required_slots=2),))})
    idle(cluster, HOUR)
    idle(cluster, HOUR)
    assert (cluster.load, cluster.given_back, wanted(cluster)) == ([0, 0], 0, [Shape(cores=2)])
    cluster.add_host()
    assert cluster.load == [1, 1, 1]


def test_a_machine_goes_back_only_after_it_has_been_idle_for_a_while(cluster):
    agent = cluster.add_host()
    for name in ("first", "second"):
        submit(cluster, name)
        idle(cluster, HOUR if name == "first" else 0)
        cluster.finish_all()
        idle(cluster, elasticity.IDLE_TIME * 2 // 3)
        assert cluster.given_back == 0
    idle(cluster)
    assert (cluster.given_back, cluster.view.machines, cluster.view.nodes, agent.disk) == (1, {}, {}, {})
    submit(cluster, "third")
    assert (wanted(cluster), cluster.load) == ([], [1])


def test_one_that_is_out_of_reach_is_neither_given_back_nor_replaced(cluster):
    agent = cluster.add_host()
    submit(cluster, "first")
    idle(cluster, 0)
    cluster.finish_all()
    cluster.break_link(agent)
    submit(cluster, "second")
    idle(cluster, HOUR)
    assert (list(cluster.view.machines), wanted(cluster)) == ([agent.name], [])


def test_a_pool_of_the_api_keeps_its_machines_until_it_is_deleted(cluster):
    for pool_id, nodes in (("pool", 2), ("other", 1)):
        cluster.add_pool(nodes=nodes, pool_id=pool_id, vm_size="large")
    assert wanted(cluster) == [Shape(vm_size="large", count=2)]
    for _ in range(3):
        cluster.add_host()
    idle(cluster, DAY)
    assert (len(cluster.agents), cluster.given_back) == (2, 0)
    cluster.do(pool_operations.delete_pool, "pool", UNCONDITIONAL)
    idle(cluster)
    assert (len(cluster.agents), cluster.given_back) == (1, 1)


def test_a_lost_machine_is_replaced_at_once_and_forgotten_after_a_day(cluster):
    lost, other = cluster.add_host(), cluster.add_host()
    submit(cluster, "job")
    idle(cluster, 0)
    cluster.lose_host(0)
    idle(cluster, HOUR)
    assert (cluster.load, list(cluster.view.machines)) == ([1], [lost.name, other.name])
    idle(cluster, elasticity.LOST_TIME)
    assert list(cluster.view.machines) == [other.name]


def test_work_that_a_machine_cannot_serve_tries_one_machine_at_a_time(cluster):
    for _ in range(3):
        cluster.add_host(host_id="elsewhere")
    submit(cluster, "job")
    idle(cluster, 0)
    assert (cluster.load, wanted(cluster)) == ([0], [])
    idle(cluster)
    assert (cluster.load, cluster.given_back) == ([0], 1)


def test_a_machine_that_another_pool_keeps_does_not_hold_up_work_that_it_cannot_serve(cluster):
    cluster.add_host(host_id="elsewhere")
    cluster.add_pool()
    wanted(cluster)
    cluster.add_host()
    submit(cluster, "job")
    assert (wanted(cluster), cluster.load) == ([], [0, 1])


def test_a_gang_that_names_its_nodes_gets_as_many_machines_though_one_would_hold_it(cluster):
    for _ in range(3):
        cluster.add_host(cores=8)
    submit(cluster, "job", task={"gang": GangSpec(roles=(Role(name="worker", num_tasks=3),), nodes=2)})
    assert (wanted(cluster), sorted(cluster.load)) == ([], [1, 2])


def test_a_pool_waits_for_its_vm_size_if_only_a_host_that_is_not_taken_has_it(cluster):
    cluster.add_host(labels={"vm-size": "small"}, vm_sizes=("Large", "small"))
    submit(cluster, "job")
    wanted(cluster)
    cluster.add_pool(vm_size="large")
    assert (wanted(cluster), len(cluster.view.nodes)) == ([Shape(vm_size="large")], 1)


def add_plain_job(cluster, **settings):
    # Only a run makes the default pool.
    submit(cluster, "first")
    cancel(cluster, "first")
    cluster.add_job("api", DEFAULT_POOL, **settings)


def run_for_the_api(cluster, retention="PT5H", **settings):
    add_plain_job(cluster, **settings)
    cluster.add_tasks("task", job="api", constraints=TaskConstraints(retention_time=retention))
    wanted(cluster)
    cluster.finish_all()


@pytest.mark.parametrize("is_deleted", [False, True], ids=["expires", "is deleted"])
def test_a_machine_is_kept_while_a_task_of_the_api_retains_files_there(cluster, is_deleted):
    cluster.add_host()
    run_for_the_api(cluster)
    idle(cluster, HOUR)
    cluster.restart()
    idle(cluster, HOUR)
    assert cluster.given_back == 0
    if is_deleted:
        delete(cluster, "api")
    idle(cluster, elasticity.IDLE_TIME if is_deleted else 3 * HOUR)
    assert cluster.given_back == 1


def test_a_machine_is_kept_while_a_preparation_task_retains_files_there(cluster):
    cluster.add_host()
    run_for_the_api(cluster, "PT1S", job_preparation_task=PreparationTask(command_line="true"))
    idle(cluster, 6 * DAY)
    assert cluster.given_back == 0
    idle(cluster, DAY)
    assert cluster.given_back == 1


def test_a_lost_machine_is_not_forgotten_while_it_retains_files(cluster):
    cluster.add_host()
    run_for_the_api(cluster, "P3D")
    cluster.lose_host(0)
    idle(cluster, 2 * DAY)
    assert len(cluster.view.machines) == 1
    idle(cluster, DAY)
    assert not cluster.view.machines


def test_a_machine_that_is_kept_for_its_files_does_not_hold_up_work_that_it_cannot_serve(cluster):
    cluster.add_host(host_id="elsewhere")
    run_for_the_api(cluster)
    cluster.add_host()
    submit(cluster, "job")
    idle(cluster)
    assert (wanted(cluster), cluster.load) == ([], [0, 1])


def test_a_host_that_was_useless_to_a_job_is_avoided_for_a_while_and_only_for_that_job(cluster):
    useless = cluster.add_host(host_id="elsewhere")
    submit(cluster, "job")
    wanted(cluster)
    idle(cluster)
    assert (wanted(cluster), cluster.agents) == ([Shape(avoided=(useless.host,))], [])
    idle(cluster, elasticity.AVOIDANCE_TIME)
    wanted(cluster)
    assert cluster.agents == [useless]
    idle(cluster)
    wanted(cluster)
    assert cluster.agents == []
    cluster.add_job("api", DEFAULT_POOL)
    cluster.add_tasks("task", job="api")
    wanted(cluster)
    assert cluster.agents == [useless]


def test_a_job_whose_preparation_always_fails_takes_only_a_few_machines(cluster):
    for _ in range(elasticity.MOST_FAILED + 2):
        cluster.add_host()
    add_plain_job(cluster, job_preparation_task=PreparationTask(command_line="false"))
    cluster.add_tasks("task", job="api")
    for _ in range(3 * elasticity.MOST_FAILED):
        idle(cluster)
        for agent in cluster.agents:
            for order in list(agent.running):
                cluster.end(agent, order, 1)
        cluster.settle()
    assert (len(cluster.agents), cluster.given_back) == (elasticity.MOST_FAILED, 0)
