"""A fixed set of seeds. `python -m tests.simulator FIRST LAST` runs any others."""

import pytest

from batchyard.core.tasks import retention
from batchyard.model.times import after
from tests.simulator.history import digest
from tests.simulator.simulation import simulate

# Seeds drift when the generator changes, so each cause that lay in the core also has a test in tests/core.
_ONCE_FAILED = {
    "a reopened job leaks its release directory": (416, 733, 1382, 1474, 1534, 1543, 2024, 2396, 2963),
    "room passes to an older gang and back in one commit": (764, 1053, 1901, 2072, 2201, 3310),
    "a lost node above the target is replaced": (1546, 1714),
    "a preempted task leaves later in the same commit": (3225,),
    "the rows of a deleted job keep a timer due": (2842,),
    "a machine is lost just after it was given up": (5459, 8518),
    "a task on standby starts unheard on a machine that is then lost": (1385,),
    "two pools keep GPUs from each other": (54,),
    "a long log whose process lingers stays in the spool after its discard": (578, 1137, 1242),
    "a try that timed out is retried before its node's reboot": (279,),
    "a resize leaves the room for an oversubscribing gang as it was": (839,),
}


@pytest.mark.parametrize("seed", range(1, 101))
def test_every_check_holds(seed):
    simulate(seed)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, id=f"{seed}: {cause}") for cause, seeds in _ONCE_FAILED.items() for seed in seeds]
)
def test_a_seed_that_once_failed(seed):
    simulate(seed)


def test_a_seed_replays_exactly():
    first, second = ([simulate(seed) for seed in range(1, 4)] for _ in range(2))
    assert any(world.witness.runs for world in first)
    for one, other in zip(first, second, strict=True):
        assert (one.witness.orders, one.witness.results) == (other.witness.orders, other.witness.results)
        assert digest(one.commits) == digest(other.commits)


def test_a_change_of_decisions_changes_the_digest(monkeypatch):
    usual = digest(simulate(2).commits)
    monkeypatch.setattr(retention, "after", lambda now, duration: after(now, duration) + 1)
    assert digest(simulate(2).commits) != usual
