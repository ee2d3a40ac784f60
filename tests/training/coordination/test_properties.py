"""Random histories, each replayed by its seed."""

import random

import pytest

from batchyard.training.coordination.keys import Keys
from batchyard.training.coordination.timers import TimerQueue
from tests.support.machine import hosted, stock

SEEDS = range(20)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("counted", [True, False])
def test_a_barrier_in_a_loop_passes_exactly_when_the_last_one_comes(seed, counted):
    chance = random.Random(seed)
    size = chance.randint(1, 6)
    gang = hosted(worker=size).start()
    calls = [[] for _ in range(size)]
    for _ in range(100):
        rank = chance.choice([rank for rank, own in enumerate(calls) if not own or own[-1].code == "OK"])
        calls[rank].append(gang.barrier(rank, counter=len(calls[rank])) if counted else gang.member_barrier(rank))
        passed = min(map(len, calls))
        for own in calls:
            assert [call.code for call in own] == ["OK"] * passed + ["waits"] * (len(own) - passed)


@pytest.mark.parametrize("seed", SEEDS)
def test_keys_behave_like_a_tree(seed):
    chance, keys, tree = random.Random(seed), Keys(TimerQueue()), {}
    for step in range(200):
        path = tuple(chance.choices(["a", "a0", "a.", "é"], k=chance.randint(1, 3)))
        spelling = chance.choice(["", "/"]) + chance.choice(["/", "//"]).join(path) + chance.choice(["", "/"])
        if chance.random() < 0.8:
            tree[path] = b"%d" % step
            keys.insert(spelling, tree[path], overwrite=True)
        else:
            tree = {other: tree[other] for other in tree if other[: len(path)] != path}
            keys.delete(spelling)
        below = [("/".join(other), tree[other]) for other in tree if other[0] == path[0] and len(other) > 1]
        assert keys.below(path[0]) == sorted(below)


def any_step(gang, chance, asked):
    coordinator, rank = gang.coordinator, chance.randrange(3)
    task, ranks = gang.members[rank], chance.choice([(), (), (0, 1), (1, 2)])
    incarnation, is_jax = chance.choice([1] * 9 + [2]), chance.random() < 0.8
    steps = {
        lambda: gang.register(rank, incarnation, is_jax, recoverable=chance.random() < 0.1): 8,
        lambda: gang.wait_for_all(rank): 2,
        lambda: gang.heartbeat(rank, incarnation): 3,
        lambda: gang.poll(rank): 2,
        lambda: gang.shut_down(rank): 3,
        lambda: gang.do(coordinator.health.reset, task): 1,
        lambda: gang.report(rank, chance.randint(-1, 20), "oops"): 0.2,
        lambda: gang.barrier(rank, chance.choice("ab"), chance.randrange(3), ranks): 6,
        lambda: gang.do(coordinator.barriers.cancel, task, "a", chance.randrange(3)): 1,
        lambda: gang.member_barrier(rank, chance.choice("ab"), timeout=chance.choice([0, 9])): 4,
        lambda: gang.ask(coordinator.liveness.alive_tasks, task, [gang.members[other] for other in ranks]): 1,
        lambda: gang.ask(coordinator.liveness.watch, coordinator.liveness.version): 1,
        lambda: gang.ask(coordinator.keys.get, "k", chance.choice([None, 1])): 1,
        lambda: gang.do(coordinator.keys.increment, "k", 1): 0.3,
        lambda: gang.wait(chance.choice([0.5, 3, 60])): 2,
        lambda: gang.update(ended={rank: chance.choice([0, 1, None])}): 0.2,
        lambda: chance.choice(asked).call.close() if asked else None: 2,
    }
    (step,) = chance.choices(list(steps), list(steps.values()))
    return step()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [lambda: stock(3), lambda: hosted(worker=3)], ids=["stock", "hosted"])
def test_whatever_is_asked_in_whatever_order_the_verdict_leaves_nothing_open(seed, make):
    chance = random.Random(seed)
    for _ in range(20):
        gang, asked = make(), []
        for _ in range(100):
            if call := any_step(gang, chance, asked):
                asked.append(call)
        still_open = [one for one in asked if one.call.is_open]
        gang.update(failure="over")
        assert all(one.code == "UNAVAILABLE" for one in still_open)
        assert all(len(one.answers) <= 1 for one in asked)
        assert gang.coordinator.next_due is None
