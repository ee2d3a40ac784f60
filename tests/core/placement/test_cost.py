"""A placement takes no more work in a large pool, and the indexes that see to that change no decision."""

import cProfile
from contextlib import closing

import pytest

from batchyard.core.placement import feasibility, forecasts, placer
from bench.core import CASES, SMALL_JOBS, SMALL_NODES, Case, Site
from tests.simulator.simulation import FIRST_TEAM_SEED, simulate


def calls_per_placement(case, nodes, jobs, weights=()):
    site, profile = Site(case, nodes, jobs, weights=weights), cProfile.Profile()
    with closing(site.store):
        site.place(20)
        gangs = site.gangs_placed
        placed = profile.runcall(site.place, 60)
    assert (site.gangs_placed > gangs) == case.gangs
    return sum(entry.callcount for entry in profile.getstats()) / placed


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [Case(), Case(gangs=True, time_limits=True, gpus=True, is_cluster=True)], ids=["plain", "gangs"]
)
def test_more_nodes_and_jobs_take_no_more_calls(case):
    assert calls_per_placement(case, 600, 200) < 1.2 * calls_per_placement(case, SMALL_NODES, SMALL_JOBS)


@pytest.mark.slow
@pytest.mark.parametrize("case", [name for name, case in CASES.items() if case.sizes])
def test_more_unequal_machines_take_few_more_calls(case):
    case = CASES[case]
    assert calls_per_placement(case, 240, SMALL_JOBS) < 1.5 * calls_per_placement(case, 30, SMALL_JOBS)


@pytest.mark.slow
@pytest.mark.parametrize("case", [Case(), Case(gangs=True)], ids=["plain", "gangs"])
def test_a_hundred_users_take_at_most_twice_the_calls_of_one(case):
    assert calls_per_placement(case, 100, 100, (1,) * 100) < 2 * calls_per_placement(case, 100, 100)


def every_eligible_node(state, pool, job, task, request):
    return list(feasibility.eligible_nodes(state, job, task, pool.nodes.values()))


@pytest.mark.slow
def test_looking_at_every_node_and_job_gives_the_same_decisions(monkeypatch):
    def history():
        sites = [Site(Case(gangs=True, time_limits=True), 30, 15, weights=weights) for weights in ((), (1,) * 7)]
        for site in sites:
            with closing(site.store):
                site.place(80)
        simulated = (simulate(seed).witness.orders for seed in (4, 13, FIRST_TEAM_SEED))
        return [*(site.core.state.orders for site in sites), *simulated]

    with_indexes = history()
    monkeypatch.setattr(forecasts, "shortlist", every_eligible_node)
    monkeypatch.setattr(placer, "_next_to_try", lambda state, pool, position: position)
    monkeypatch.setattr(placer, "_hopeless_owners", lambda state, pool, job: {})
    assert history() == with_indexes
