"""What users are told of a cluster's machines that are full, cut off or drained."""

import pytest

from batchyard.core.pools import node_operations
from batchyard.model.replies.explanations import Outlook
from batchyard.model.sizes import GIB
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from batchyard.model.times import SECOND
from tests.core.cluster import Cluster
from tests.core.told import told
from tests.core.yard import gang_of


@pytest.fixture
def lab():
    cluster = Cluster(0)
    cluster.add_host(cores=2, memory=32 * GIB)
    yield cluster
    cluster.store.close()


def submit(lab, job, *task_ids, **task):
    lab.add_job(job, DEFAULT_POOL, run=RunSettings())
    lab.add_tasks(*task_ids, job=job, **task)


def test_a_running_task_says_that_its_machine_is_out_of_reach_and_when_it_is_requeued(lab):
    submit(lab, "job", "task")
    assert "out of reach" not in lab.why("task").message
    (agent,) = lab.agents
    lab.break_link(agent)
    message = told(lab, "Running", Outlook.UNDER_WAY).message
    assert "is out of reach. Unless that returns, the task is requeued once the machine's lease has ended" in message


def test_the_try_of_a_lost_machine_says_that_it_was_lost(lab):
    submit(lab, "job", "task")
    agent = lab.lose_host(0)
    (ended,) = lab.view.tries_of(lab.task("task"))
    assert ended.failure.message == f"The task was ended because its machine, {agent.name}, was lost."


def test_the_try_of_a_gang_names_its_lost_machine(lab):
    submit(lab, "job", "task", gang=gang_of(2))
    agent = lab.lose_host(0)
    lab.wait(2 * SECOND)
    ended = lab.view.tries_of(lab.task("task"))[0]
    assert ended.failure.message == f"The task was ended because its machine, {agent.name}, was lost."


def test_a_drained_machine_starts_no_task_on_a_node_that_it_gets_later(lab):
    lab.do(node_operations.drain_machine, lab.agents[0].name)
    lab.restart()
    submit(lab, "job", "task")
    told(lab, "SchedulingDisabled", Outlook.NEVER)


def test_a_later_pool_passes_a_drained_machine_over_until_that_is_undone(lab):
    big = lab.add_host(cores=8, memory=64 * GIB)
    lab.do(node_operations.drain_machine, big.name)
    lab.add_pool(nodes=2)
    assert [node.machine for node in lab.view.nodes.values()] == [lab.agents[0].name]
    lab.do(node_operations.undrain_machine, big.name)
    assert [node.scheduling_enabled for node in lab.view.nodes.values()] == [True, True]


def test_a_task_that_lacks_cores_on_one_machine_and_memory_on_another_is_told_of_both(lab):
    submit(lab, "busy", "a", required_slots=2)
    big = lab.add_host(cores=8, memory=64 * GIB)
    submit(lab, "hog", "b", memory="60G")
    submit(lab, "job", "first", "second", memory="20G")
    for task in ("first", "second"):
        message = lab.why(task).message
        assert "Job busy holds 2 cores." in message
        assert f"On {big.name}, slots are free, but not the rest. The task needs 20" in message
        assert "Job hog holds 60" in message
