"""Pools on the machines of a cluster, which join, are lost and return."""

from itertools import permutations

import pytest

from batchyard.core import agent_reports
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import autoscaling, default_pool, machines, node_operations, pool_operations
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.records import AllocationState, JobState, NodeIntent, NodeState
from batchyard.model.settings import Settings
from batchyard.model.specs.jobs import AutoPool, JobSpec, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import AutoScaleChange, DrainOption, FillType, NodeRemoval, PoolTemplate, Resize
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND
from tests.core.cluster import Cluster
from tests.core.runs import cancel, delete, submit
from tests.core.yard import PREPARED, gang_of

BIG = {"cores": 32, "gpus": tuple("0123")}


@pytest.fixture
def cluster():
    cluster = Cluster(hosts=2)
    yield cluster
    cluster.store.close()


def nodes(cluster, field="state"):
    return {node.machine: getattr(node, field) for node in cluster.view.nodes.values()}


def errors(cluster):
    return [error.code for error in cluster.pool.resize_errors]


def add_job_with_own_pool(cluster, size, **settings):
    pool = AutoPool(pool_lifetime_option=PoolLifetime.JOB, pool=PoolTemplate(target_dedicated_nodes=size))
    cluster.do(job_operations.add_job, JobSpec(id="job", pool_info=PoolInfo(auto_pool_specification=pool), **settings))


def test_the_default_pool_has_a_node_on_each_machine_at_its_size_and_follows_those_that_join(cluster):
    submit(cluster, "job", *map(str, range(12)))
    assert cluster.load == [2, 2]
    cluster.add_host(cores=5)
    assert (cluster.load, list(nodes(cluster, "slots").values())) == ([2, 2, 5], [2, 2, 5])
    assert (cluster.pool.spec.target_dedicated_nodes, cluster.do(default_pool.slots)) == (3, 5)


def test_a_job_waits_as_long_as_it_takes_for_the_first_machine(cluster):
    for number in (1, 0):
        cluster.forget(cluster.lose_host(number))
    submit(cluster, "job")
    cluster.wait(DAY)
    cluster.add_host()
    assert (cluster.load, errors(cluster)) == ([1], [])


@pytest.mark.parametrize(
    ("operation", "change"),
    [
        (pool_operations.resize_pool, Resize(target_dedicated_nodes=1)),
        (pool_operations.remove_nodes, NodeRemoval(node_list=("node-000001",))),
        (autoscaling.enable, AutoScaleChange(auto_scale_formula="$TargetDedicatedNodes = 1")),
    ],
)
def test_no_client_sets_the_size_of_the_default_pool(cluster, operation, change):
    submit(cluster, "job")
    with pytest.raises(BatchError, match="a node on each machine"):
        cluster.do(operation, DEFAULT_POOL, change, UNCONDITIONAL)


def test_a_clients_pool_named_default_keeps_its_own_size(cluster):
    cluster.add_pool(slots=3, pool_id=DEFAULT_POOL)
    submit(cluster, "job", *"abcd")
    cluster.add_host(**BIG)
    assert (cluster.load, cluster.do(default_pool.slots)) == ([3, 0, 0], 3)


def test_idle_pools_hold_nothing(cluster):
    for pool_id in ("one", "two"):
        cluster.add_pool(nodes=2, pool_id=pool_id)
    submit(cluster, "job", *"abcd")
    assert (len(cluster.view.nodes), cluster.load) == (6, [2, 2])


def test_pools_spread_over_the_machines(cluster):
    for pool_id in ("one", "two"):
        cluster.add_pool(pool_id=pool_id)
    assert len(nodes(cluster)) == 2


def test_a_vm_size_that_some_machine_has_picks_those_machines_even_while_they_are_down(cluster):
    large = cluster.add_host(labels={"vm-size": "Large"})
    cluster.lose_host(2)
    cluster.add_pool(vm_size="large")
    assert nodes(cluster) == {}
    cluster.return_host(large)
    assert nodes(cluster) == {large.name: NodeState.IDLE}


def test_a_resize_waits_for_a_machine_also_across_a_restart(cluster):
    cluster.add_pool(nodes=3)
    assert (cluster.pool.dedicated_nodes, cluster.pool.allocation_state) == (2, AllocationState.RESIZING)
    cluster.restart()
    cluster.add_host()
    assert (len(nodes(cluster)), cluster.pool.allocation_state) == (3, AllocationState.STEADY)


def test_a_resize_that_finds_no_machine_ends_in_an_error_and_takes_none_later(cluster):
    cluster.add_pool(nodes=3)
    cluster.wait(HOUR)
    cluster.add_host()
    assert (errors(cluster), cluster.pool.dedicated_nodes) == (["AllocationTimedout"], 2)


def test_an_autoscaling_pool_tries_again_after_it_fell_short(cluster):
    cluster.add_pool(nodes=0, enable_auto_scale=True, auto_scale_formula="$TargetDedicatedNodes = 3")
    cluster.wait(20 * MINUTE)
    cluster.add_host()
    cluster.wait(20 * MINUTE)
    assert (errors(cluster), len(nodes(cluster))) == ([], 3)


@pytest.mark.parametrize(("run", "expected"), [(RunSettings(), 3), (None, 2)], ids=["run", "api"])
def test_only_the_own_pool_of_a_job_of_run_waits_beyond_its_resize_timeout(cluster, run, expected):
    add_job_with_own_pool(cluster, 3, run=run)
    cluster.add_tasks("task")
    cluster.wait(DAY)
    cluster.add_host()
    assert len(nodes(cluster)) == expected


@pytest.mark.parametrize(("gpus", "load"), [(1, [0, 0, 1]), (0, [1, 0, 0])])
def test_the_own_pool_of_a_job_of_run_goes_where_the_gpus_are_only_if_it_needs_them(cluster, gpus, load):
    cluster.add_host(**BIG)
    add_job_with_own_pool(cluster, 1, run=RunSettings())
    cluster.add_tasks("task", gpus=gpus)
    assert cluster.load == load


@pytest.mark.parametrize("has_begun", [False, True])
def test_the_own_pool_of_a_job_of_run_waits_for_the_only_machine_that_can_run_it(cluster, has_begun):
    big = cluster.add_host(**BIG)
    if not has_begun:
        cluster.lose_host(2)
    add_job_with_own_pool(cluster, 1, run=RunSettings())
    cluster.add_tasks("task", gpus=1)
    if has_begun:
        cluster.lose_host(2)
    cluster.wait(HOUR)
    cluster.return_host(big)
    assert cluster.load == [0, 0, 1]


def test_the_own_pool_of_a_job_of_run_replaces_a_lost_node_with_one_that_can_run_its_tasks(cluster):
    for _ in range(2):
        cluster.add_host(**BIG)
    add_job_with_own_pool(cluster, 1, run=RunSettings())
    cluster.add_tasks("task", gpus=1)
    cluster.lose_host(2)
    assert cluster.load == [0, 0, 1]


def test_a_machine_that_is_only_out_of_reach_keeps_its_task(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("task")
    cluster.break_link(cluster.agents[0])
    cluster.wait(HOUR)
    assert (cluster.load, cluster.task("task").requeue_count) == ([1, 0], 0)


def test_a_lost_machine_costs_no_retry_and_its_node_is_replaced_whenever_another_is_free(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("task")
    lost = cluster.lose_host(0)
    cluster.do(agent_reports.lose, lost.name)
    task = cluster.task("task")
    assert (cluster.load, task.retry_count, task.requeue_count) == ([1], 0, 1)
    assert nodes(cluster)[lost.name] is NodeState.UNUSABLE
    assert [error.code for error in nodes(cluster, "errors")[lost.name]] == ["MachineLost"]
    cluster.wait(HOUR)
    cluster.add_host()
    assert (list(nodes(cluster)), errors(cluster)) == (["machine-2", "machine-3"], [])
    cluster.return_host(lost)
    assert lost.disk == {}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_machine_that_returns_has_its_node_and_files_but_not_those_deleted_meanwhile(cluster, restarts):
    cluster.add_pool(nodes=2, slots=3, policy={"node_fill_type": FillType.PACK})
    for job in ("job", "other"):
        cluster.add_job(job)
    cluster.add_tasks("kept", "deleted")
    cluster.add_tasks("gone", job="other")
    cluster.finish_all()
    lost, before = cluster.lose_host(0), nodes(cluster, "id")
    cluster.do(task_operations.delete_task, "job", "deleted", UNCONDITIONAL)
    delete(cluster, "other")
    assert len(cluster.view.jobs) == 1
    if restarts:
        cluster.restart()
    cluster.return_host(lost)
    assert (nodes(cluster, "id"), nodes(cluster)[lost.name]) == (before, NodeState.IDLE)
    assert (lost.disk, cluster.view.orders) == ({before[lost.name]: {"workitems/job/job-1/kept"}}, {})


def replace_a_node_with_files(cluster, **job):
    cluster.add_pool(nodes=1)
    cluster.add_job(**job)
    cluster.add_tasks("task")
    cluster.finish_all()
    ((machine, node),) = nodes(cluster, "id").items()
    lost = cluster.lose_host([agent.name for agent in cluster.agents].index(machine))
    assert (cluster.pool.dedicated_nodes, cluster.pool.allocation_state) == (1, AllocationState.STEADY)
    assert sorted(nodes(cluster).values()) == [NodeState.IDLE, NodeState.LEAVING_POOL]
    return lost, node


@pytest.mark.parametrize("end", ["expiry", "deletion", "removal"])
def test_a_replaced_node_keeps_its_files_for_as_long_as_they_are_retained(cluster, end):
    lost, node = replace_a_node_with_files(cluster)
    cluster.restart()
    cluster.return_host(lost)
    cluster.wait(DAY)
    assert lost.disk == {node: {"workitems/job/job-1/task"}}
    if end == "expiry":
        cluster.wait(7 * DAY)
    elif end == "deletion":
        delete(cluster, "job")
    else:
        cluster.do(pool_operations.remove_nodes, "pool", NodeRemoval(node_list=(node,)), UNCONDITIONAL)
    assert (lost.disk, list(nodes(cluster).values()), cluster.pool.dedicated_nodes) == ({}, [NodeState.IDLE], 1)


def test_a_replaced_node_takes_a_place_again_when_its_pool_needs_its_machine(cluster):
    lost, node = replace_a_node_with_files(cluster)
    cluster.return_host(lost)
    cluster.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)
    assert (list(nodes(cluster).values()), cluster.pool.dedicated_nodes) == ([NodeState.IDLE] * 2, 2)
    assert lost.disk == {node: {"workitems/job/job-1/task"}}


def test_a_replaced_node_holds_up_no_release(cluster):
    lost, _ = replace_a_node_with_files(cluster, **PREPARED)
    cluster.return_host(lost)
    cancel(cluster, "job")
    cluster.finish_all()
    assert cluster.job.state is JobState.COMPLETED


def test_removing_a_lost_machine_takes_its_replaced_node_along(cluster):
    lost, _ = replace_a_node_with_files(cluster)
    cluster.do(machines.remove, lost.name)
    assert (list(nodes(cluster).values()), cluster.pool.dedicated_nodes) == ([NodeState.IDLE], 1)


def lose_all_with_files_on_two(cluster):
    cluster.add_host()
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("one", "two")
    cluster.finish_all()
    for agent in cluster.agents:
        cluster.break_link(agent)
    agents = list(cluster.agents)
    for agent in agents:
        cluster.cut_power(agent)
    return agents


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_pool_whose_machines_all_return_keeps_its_nodes_and_files_in_any_order(cluster, order):
    agents, before = lose_all_with_files_on_two(cluster), nodes(cluster, "id")
    cluster.add_tasks("waiting")
    for number in order:
        cluster.return_host(agents[number])
        cluster.wait(MINUTE)
    cluster.wait(HOUR)
    kept = {path for agent in agents for paths in agent.disk.values() for path in paths}
    assert nodes(cluster, "id") == before
    assert kept >= {"workitems/job/job-1/one", "workitems/job/job-1/two"}


def test_a_machine_that_has_returned_replaces_one_that_stays_away(cluster):
    first, away, spare = lose_all_with_files_on_two(cluster)
    cluster.return_host(spare)
    cluster.return_host(first)
    cluster.wait(5 * MINUTE + SECOND)
    assert nodes(cluster) == {first.name: NodeState.IDLE, away.name: NodeState.LEAVING_POOL, spare.name: NodeState.IDLE}


def test_a_node_that_is_reimaged_while_its_machine_is_down_returns_empty(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("task")
    cluster.finish_all()
    lost = cluster.lose_host(0)
    cluster.do(node_operations.restart_node, "pool", "node-000001", NodeIntent.REIMAGE, DrainOption.REQUEUE)
    cluster.return_host(lost)
    assert (lost.disk, nodes(cluster)[lost.name]) == ({"node-000001": set()}, NodeState.IDLE)


def test_neither_a_jobs_end_nor_a_pools_waits_for_a_lost_machine(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job(**PREPARED)
    cluster.add_tasks("task")
    cluster.finish_all()
    cluster.lose_host(0)
    cancel(cluster, "job")
    cluster.do(pool_operations.delete_pool, "pool", UNCONDITIONAL)
    assert (cluster.job.state, cluster.view.pools, len(cluster.view.machines)) == (JobState.COMPLETED, {}, 2)


def test_a_machine_that_returns_smaller_takes_less(cluster):
    big = cluster.add_host(**BIG)
    submit(cluster, "job", *"abcd", task={"gpus": 1})
    assert cluster.load == [0, 0, 4]
    cluster.return_host(cluster.lose_host(2), cores=3, gpus=("2",), address="new.test")
    assert (cluster.load, big.workers[0].launch.devices) == ([0, 0, 1], ("2",))
    assert (cluster.do(default_pool.slots), nodes(cluster, "address")[big.name]) == (3, "new.test")


def test_the_largest_machine_may_shrink_before_it_has_a_node(cluster):
    cluster.add_host(**BIG)
    lost = cluster.lose_host(2)
    submit(cluster, "job")
    assert cluster.do(default_pool.slots) == 32
    cluster.return_host(lost, cores=3)
    assert cluster.do(default_pool.slots) == 3


def test_only_a_lost_machine_can_be_removed_and_its_nodes_go_with_it(cluster):
    big = cluster.add_host(**BIG)
    submit(cluster, "job")
    cluster.break_link(big)
    assert (cluster.forget(big).code, cluster.apply(machines.remove, "x").code) == ("MachineInUse", "MachineNotFound")
    cluster.forget(cluster.lose_host(2))
    assert [each.name for each in cluster.told.machines] == list(nodes(cluster)) == ["machine-1", "machine-2"]
    assert (cluster.pool.spec.target_dedicated_nodes, cluster.do(default_pool.slots)) == (2, 2)


def test_a_pool_resizes_to_make_up_for_a_machine_that_was_removed(cluster):
    cluster.add_pool(nodes=2)
    cluster.forget(cluster.lose_host(0))
    assert cluster.pool.allocation_state is AllocationState.RESIZING
    cluster.add_host()
    assert (len(nodes(cluster)), errors(cluster)) == (2, [])


def test_the_machines_of_another_engine_are_forgotten(cluster):
    cluster.settings = Settings()
    cluster.restart_server()
    cluster.settle()
    assert cluster.view.machines == {}


def test_a_gang_that_loses_a_machine_restarts_whole(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("train", gang=gang_of(2))
    cluster.lose_host(1)
    cluster.wait(2 * SECOND)
    assert (cluster.load, cluster.why("train").code) == ([0], "WaitingForNodes")
    cluster.add_host()
    task = cluster.task("train")
    assert (cluster.load, task.gang.attempt, task.retry_count) == ([1, 1], 2, 0)


def test_a_member_that_dies_of_a_lost_machine_costs_no_retry_whatever_it_says(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("train", gang=gang_of(2))
    cluster.break_link(cluster.agents[1])
    cluster.end(cluster.agents[0], cluster.agents[0].workers[0], 1, stderr="my peer is gone")
    cluster.wait(HOUR)
    cluster.lose_host(1)
    task = cluster.task("train")
    assert (task.failure, task.requeue_count) == (None, 1)


def test_a_lost_machine_above_the_target_is_not_replaced(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("one", "two")
    shrink = Resize(target_dedicated_nodes=1, node_deallocation_option=DrainOption.TASK_COMPLETION)
    cluster.do(pool_operations.resize_pool, "pool", shrink, UNCONDITIONAL)
    cluster.do(pool_operations.stop_resize, "pool", UNCONDITIONAL)
    cluster.lose_host(1)
    cluster.add_host()
    assert (cluster.pool.dedicated_nodes, errors(cluster)) == (1, [])


def test_a_gang_oversubscribes_the_one_node_once_the_pool_stops_waiting_for_more(cluster):
    cluster.forget(cluster.lose_host(1))
    cluster.add_pool(nodes=3, slots=2)
    cluster.add_job()
    cluster.add_tasks("train", gang=gang_of(5, oversubscribe=True))
    cluster.wait(HOUR)
    assert cluster.load == [0]
    cluster.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert cluster.load == [5]


def test_a_prefetched_task_of_a_lost_machine_counts_as_tried_since_it_may_have_started(cluster):
    cluster.add_pool()
    cluster.add_job()
    cluster.add_tasks(*map(str, range(prefetch.PROVING_RUNS + 6)))
    agent = cluster.agents[0]
    while not cluster.view.prefetch:
        cluster.end(agent, *agent.workers, 0)
        cluster.settle()
    sent_ahead = [cluster.view.tasks[order.task].id for order in cluster.view.prefetch]
    cluster.lose_host(0)
    assert {(task.requeue_count, task.retry_count) for task in map(cluster.task, sent_ahead)} == {(1, 0)}
