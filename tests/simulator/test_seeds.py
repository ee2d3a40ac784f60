"""A fixed set of seeds. `python -m tests.simulator FIRST LAST` runs any others.

Seeds drift when the generator changes, so one that fails is kept as a scenario in tests/core.
"""

import pytest

from batchyard.core.tasks import retention
from batchyard.model.times import after
from tests.simulator.history import digest
from tests.simulator.simulation import FIRST_SIZED_SEED, FIRST_TEAM_SEED, simulate


@pytest.mark.parametrize("seed", range(1, 101))
def test_every_check_holds(seed):
    simulate(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SIZED_SEED, FIRST_SIZED_SEED + 60, 3))
def test_every_check_holds_with_memory_and_shares(seed):
    simulate(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_TEAM_SEED, FIRST_TEAM_SEED + 21))
def test_every_check_holds_for_a_team(seed):
    simulate(seed)


@pytest.mark.slow
def test_a_seed_replays_exactly():
    first, second = ([simulate(seed) for seed in range(1, 4)] for _ in range(2))
    assert any(world.witness.runs for world in first)
    for one, other in zip(first, second, strict=True):
        assert (one.witness.orders, one.witness.results) == (other.witness.orders, other.witness.results)
        assert digest(one.commits) == digest(other.commits)


def test_a_change_of_decisions_changes_the_digest(monkeypatch):
    usual = digest(simulate(3).commits)
    monkeypatch.setattr(retention, "after", lambda now, duration: after(now, duration) + 1)
    assert digest(simulate(3).commits) != usual


@pytest.mark.slow
def test_a_mixed_gang_that_fits_by_count_but_cannot_be_placed_gets_another_machine():
    simulate(4206)
