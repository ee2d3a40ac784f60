"""A node that cannot take a task says why, as data."""

import pytest

from batchyard.core.placement import feasibility
from batchyard.core.placement.feasibility import Rejection, Unschedulable
from batchyard.core.pools import node_operations
from batchyard.model.resources import Resources
from batchyard.model.specs.pools import DrainOption
from tests.core.yard import manager

NODE = "node-000001"


def check(yard, task_id, *, room=True):
    state = yard.core.state
    job, node = state.job("job"), state.nodes[NODE]
    task = state.task(job, task_id)
    return feasibility.check(state, job, task, node, *((task.resources, node.free) if room else ()))


@pytest.fixture
def half_full(yard):
    yard.fit_gpus(2)
    yard.add_pool(slots=4)
    yard.add_job()
    yard.add_tasks("running", required_slots=2, gpus=1)
    return yard


@pytest.mark.parametrize(
    ("slots", "gpus", "lacking"), [(3, 0, Resources(slots=1)), (1, 2, Resources(gpus=1)), (4, 2, Resources(2, gpus=1))]
)
def test_it_names_what_is_lacking(half_full, slots, gpus, lacking):
    half_full.add_tasks("waiting", required_slots=slots, gpus=gpus)
    assert check(half_full, "waiting") == Rejection(Unschedulable.NO_ROOM, lacking)
    assert check(half_full, "waiting", room=False) is None


def test_a_node_that_is_closed_says_so_whatever_room_it_has(half_full):
    assert check(half_full, "running") is None
    half_full.do(node_operations.disable_scheduling, "pool", NODE, DrainOption.TASK_COMPLETION)
    assert check(half_full, "running") == Rejection(Unschedulable.SCHEDULING_DISABLED)


def test_a_manager_may_refuse_a_low_priority_node(yard):
    yard.add_pool(nodes=0, target_low_priority_nodes=1)
    yard.add_job(job_manager_task=manager(allow_low_priority_node=False))
    assert check(yard, "manager") == Rejection(Unschedulable.NOT_DEDICATED)
