"""Cores, memory and shares of GPUs: nothing starves, and each check notices a core that is broken in its way."""

import re

import pytest
from msgspec.structs import replace

from batchyard.core.orders import orders
from batchyard.core.placement import backfill, turns, vacancies
from batchyard.core.state import queues
from batchyard.core.state.compute import Machine, Node
from batchyard.core.tasks import capacity
from batchyard.model.resources import ONE_GPU, ONE_SLOT
from tests.simulator.checks import invariants
from tests.simulator.checks.test_checks import failures, nothing
from tests.simulator.simulation import FIRST_SIZED_SEED
from tests.simulator.starvation import CONTESTS, RIVALRIES, compete, contend

_choose_devices, _with_more_memory, _machine_free = orders._choose_devices, capacity.with_more_memory, Machine.free.fget


def count_only_this_pools_memory(node):
    others = [order for order in node.machine.holders.values() if order.node_id not in node.pool.nodes]
    free = node.machine.free.with_slots(node.free_slots)
    return replace(free, memory=free.memory + sum(order.memory for order in others))


def forget_the_memory_in_use(machine):
    return replace(_machine_free(machine), memory=machine.record.memory)


def put_every_share_on_the_first_gpu(machine, asked):
    return machine.record.gpus[:1] if asked.shares else _choose_devices(machine, asked)


def ignore_the_top(state, job, needs, role, most):
    return _with_more_memory(state, job, needs, role, 2 * most)


def compete_only_within_a_pool(reservation, pool_name, job, task):
    return pool_name == job.pool_name


def overlook_shares(state, asked):
    return not asked.fits(ONE_SLOT + ONE_GPU)


_FAULTS = {
    "memory is oversold": (Machine, "free", property(forget_the_memory_in_use)),
    "a GPU is oversold": (orders, "_choose_devices", put_every_share_on_the_first_gpu),
    "memory is outside its range": (capacity, "with_more_memory", ignore_the_top),
    "no room is kept for a gang or a wide task": (backfill, "_first_blocked_task", lambda *arguments: ()),
}


@pytest.mark.parametrize("message", _FAULTS)
@pytest.mark.slow
def test_a_broken_core_is_caught(monkeypatch, message):
    monkeypatch.setattr(*_FAULTS[message])
    seeds = range(FIRST_SIZED_SEED, FIRST_SIZED_SEED + 300, 3)
    assert any(re.search(message, str(failure)) for failure in failures(seeds))


def test_memory_that_is_counted_for_each_pool_apart_is_caught(monkeypatch):
    monkeypatch.setattr(Node, "free", property(count_only_this_pools_memory))
    monkeypatch.setattr(vacancies, "nodes_for", lambda state, pool, asked: queues.nodes_with_room(pool, asked.slots))
    with pytest.raises(AssertionError, match="memory is oversold"):
        contend("memory", 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("contest", CONTESTS)
def test_nothing_starves(contest, seed):
    contend(contest, seed)


@pytest.mark.parametrize(
    ("contest", "fault"),
    [
        ("memory", (backfill, "reconcile", nothing)),
        ("GPUs", (backfill, "_competes", compete_only_within_a_pool)),
        ("a whole GPU", (queues, "is_wide", overlook_shares)),
    ],
)
def test_starvation_is_caught(monkeypatch, contest, fault):
    monkeypatch.setattr(*fault)
    # These would object to the cause before it had its effect.
    monkeypatch.setattr(invariants, "after_commit", nothing)
    with pytest.raises(AssertionError, match="a large task starves"):
        contend(contest, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rivalry", RIVALRIES)
def test_pools_that_share_machines_both_go_on(rivalry, seed):
    compete(rivalry, seed)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("cores are oversold", (Node, "is_crowded", False)),
        ("a pool starves", (turns, "is_owed_cores", nothing)),
    ],
)
def test_a_core_that_overlooks_other_pools_is_caught(monkeypatch, message, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=message):
        compete("whole machines against cores", 0)
