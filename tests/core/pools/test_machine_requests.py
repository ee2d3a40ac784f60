"""Pools whose nodes each take a machine."""

import pytest

from batchyard.core import agent_reports
from batchyard.core.pools import machine_requests, pool_operations
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import AllocationState
from batchyard.model.settings import Settings
from batchyard.model.specs.pools import DrainOption, Resize
from batchyard.model.times import HOUR, SECOND
from tests.core.yard import Yard, gang_of
from tests.simulator.fleet import Fleet


class Cluster(Fleet, Yard):
    def __init__(self, hosts):
        Fleet.__init__(self, hosts)

    def settle(self):
        self.exchange()

    def add_host(self):
        self.hosts += 1
        self.provide()
        self.settle()

    def lose_host(self, number):
        self.hosts -= 1
        self.cut_power(self.agents[number])
        self.settle()

    @property
    def load(self):
        return [len(agent.workers) for agent in self.agents]


@pytest.fixture
def cluster():
    cluster = Cluster(hosts=2)
    yield cluster
    cluster.store.close()


def test_a_resize_waits_for_a_machine_also_across_a_restart(cluster):
    cluster.add_pool(nodes=3)
    asked = cluster.requests
    assert (cluster.pool.dedicated_nodes, cluster.pool.allocation_state) == (2, AllocationState.RESIZING)
    cluster.restart_server()
    for agent in cluster.agents:
        cluster.connect(agent)
    cluster.add_host()
    assert (cluster.pool.dedicated_nodes, cluster.pool.allocation_state) == (3, AllocationState.STEADY)
    assert sorted(cluster.requests) == sorted(asked)


def test_a_resize_that_finds_no_machine_ends_in_an_error_and_asks_no_more(cluster):
    cluster.add_pool(nodes=3)
    cluster.wait(HOUR)
    assert ([error.code for error in cluster.pool.resize_errors], len(cluster.requests)) == (["AllocationTimedout"], 2)


def test_a_shrink_frees_the_machine(cluster):
    cluster.add_pool(nodes=2)
    cluster.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert len(cluster.requests) == len(cluster.agents) == len(cluster.view.machines) == 1


def test_a_machine_that_is_only_out_of_reach_keeps_its_task(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("task")
    cluster.break_link(cluster.agents[0])
    cluster.wait(HOUR)
    assert (cluster.load, cluster.task("task").requeue_count) == ([1, 0], 0)


def test_a_lost_machine_costs_no_retry_and_is_replaced_whenever_one_is_free(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("task")
    name = cluster.agents[0].name
    cluster.lose_host(0)
    cluster.do(agent_reports.lose, name)
    task = cluster.task("task")
    assert (cluster.load, task.retry_count, task.requeue_count) == ([1], 0, 1)
    cluster.wait(HOUR)
    cluster.add_host()
    assert (cluster.pool.dedicated_nodes, cluster.pool.resize_errors) == (2, ())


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


def test_a_machine_keeps_the_lease_that_it_was_requested_with(cluster):
    for seconds, nodes in ((600, 1), (10, 2)):
        cluster.settings = Settings(is_cluster=True, lease_seconds=seconds)
        cluster.restart_server()
        if nodes == 1:
            cluster.add_pool()
        else:
            cluster.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)
    assert [request.lease_seconds for request in machine_requests.standing(cluster.core.state)] == [600, 10]


def test_a_lost_machine_above_the_target_is_not_replaced(cluster):
    cluster.add_pool(nodes=2)
    cluster.add_job()
    cluster.add_tasks("one", "two")
    shrink = Resize(target_dedicated_nodes=1, node_deallocation_option=DrainOption.TASK_COMPLETION)
    cluster.do(pool_operations.resize_pool, "pool", shrink, UNCONDITIONAL)
    cluster.do(pool_operations.stop_resize, "pool", UNCONDITIONAL)
    cluster.lose_host(1)
    cluster.add_host()
    assert (cluster.pool.dedicated_nodes, cluster.pool.resize_errors, len(cluster.requests)) == (1, (), 1)


def test_a_gang_oversubscribes_the_one_node_once_the_pool_stops_waiting_for_more(cluster):
    cluster.hosts = 1
    cluster.add_pool(nodes=3, slots=2)
    cluster.add_job()
    cluster.add_tasks("train", gang=gang_of(5, oversubscribe=True))
    cluster.wait(HOUR)
    assert cluster.load == [0]
    cluster.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert cluster.load == [5]


def test_a_machine_that_is_lost_just_after_it_was_given_up_is_not_asked_for_again(cluster):
    cluster.hosts = 0
    cluster.add_pool()
    cluster.hosts = 1
    cluster.provide()
    cluster.now += HOUR
    cluster.lose_host(0)
    assert (cluster.requests, cluster.pool.allocation_state) == ([], AllocationState.STEADY)


def test_a_prefetched_task_of_a_lost_machine_counts_as_tried_since_it_may_have_started(cluster):
    cluster.add_pool()
    cluster.add_job()
    cluster.add_tasks(*map(str, range(prefetch.PROVING_RUNS + 6)))
    (agent,) = cluster.agents
    while not cluster.view.prefetch:
        cluster.end(agent, *agent.workers, 0)
        cluster.settle()
    sent_ahead = [cluster.view.tasks[order.task].id for order in cluster.view.prefetch]
    cluster.lose_host(0)
    assert {(task.requeue_count, task.retry_count) for task in map(cluster.task, sent_ahead)} == {(1, 0)}
