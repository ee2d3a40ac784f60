import random
from collections import Counter

import pytest

from batchyard.core.jobs import job_operations
from batchyard.model.conditions import Conditions
from batchyard.model.ledger import QUARTER, Charge, entries
from batchyard.model.sizes import GIB
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND
from batchyard.store.queries.ledger import by_period
from batchyard.store.queries.view import View
from tests.core.yard import gang_of


def held(yard):
    """Minutes of cores, GiB and GPUs. Each operation takes a tick, which the rounding removes."""
    (entry,) = by_period(View(yard.store._connection), [0, (yard.now // QUARTER + 1) * QUARTER], yard.now)
    return tuple(round(each / 60, 2) for each in (entry.core_seconds, entry.byte_seconds / GIB, entry.gpu_seconds))


@pytest.fixture
def yard(yard):
    yard.agent.memory = 8 * GIB
    yard.fit_gpus(2)
    yard.add_pool(slots=4)
    yard.add_job()
    return yard


def test_a_task_counts_while_it_runs_and_once_when_it_has_ended(yard):
    yard.add_tasks("a", required_slots=3, memory="2G", gpus=0.5)
    yard.wait(40 * MINUTE)
    assert held(yard) == (120, 80, 20)

    yard.wait(10 * MINUTE)
    yard.finish("a")
    yard.wait(HOUR)
    assert held(yard) == (150, 100, 25)


def test_a_task_that_waits_for_room_is_not_counted(yard):
    yard.add_tasks("a", "b", required_slots=4)
    yard.wait(MINUTE)
    assert held(yard) == (4, 0, 0)


def test_a_gang_counts_each_member_once(yard):
    yard.add_tasks("a", gang=gang_of(2), gpus=1)
    yard.wait(10 * MINUTE)
    assert held(yard) == (20, 0, 20)

    yard.finish("a/0")
    yard.finish("a/1")
    yard.wait(HOUR)
    assert held(yard) == (20, 0, 20)


def test_the_figures_outlast_restarts_and_the_job(yard):
    yard.add_tasks("a", "b")
    yard.wait(10 * MINUTE)
    yard.finish("a")
    yard.restart()
    yard.wait(10 * MINUTE)
    yard.do(job_operations.delete_job, "job", False, Conditions())
    yard.wait(HOUR)
    yard.restart()

    assert not yard.view.jobs
    assert held(yard) == (30, 0, 0)
    assert sum(entry.core_seconds for entry in yard.store.snapshot().usage) == pytest.approx(1800, abs=1)


def test_a_task_that_ends_while_the_server_is_down_counts_until_its_end(yard):
    yard.add_tasks("a")
    yard.restart_server()
    yard.now += 10 * MINUTE
    yard.end(yard.agent, yard.process("a"), 0)
    yard.now += 7 * DAY
    yard.reconnect()

    assert yard.task("a").state == "completed"
    assert held(yard) == (10, 0, 0)


def test_each_quarter_gets_the_part_of_each_charge_that_lies_in_it():
    rng = random.Random(1)
    times = [quarter * QUARTER + offset for quarter in range(12) for offset in (0, 0, 1, 7 * MINUTE)]
    for _ in range(100):
        charges = [Charge(rng.randrange(2), *rng.choices(times, k=2), rng.randint(1, 4000), 0, 0) for _ in range(5)]
        expected = Counter()
        for each in charges:
            for start in range(0, 12 * QUARTER, QUARTER):
                if (overlap := min(each.end, start + QUARTER) - max(each.start, start)) > 0:
                    expected[each.user, start] += overlap * each.millicores / 1000 / SECOND

        assert {(each.user, each.start): each.core_seconds for each in entries(charges)} == pytest.approx(expected)
