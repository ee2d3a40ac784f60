"""No user can fill the server with pools, nodes or schedules."""

import pytest

from batchyard.core.account import quotas
from batchyard.core.jobs import schedules
from batchyard.core.pools import pool_operations, pool_replacement
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import ADMIN
from batchyard.model.specs.pools import DrainOption, PoolSpec, Resize
from batchyard.model.specs.schedules import ScheduleSpec
from batchyard.model.specs.wire import decode
from tests.core.account.test_users import add, refusal


@pytest.fixture
def ada(yard, monkeypatch):
    for name in ("MOST_POOLS", "MOST_NODES", "MOST_SCHEDULES"):
        monkeypatch.setattr(quotas, name, 2)
    return add(yard).id


def pool(name, nodes=0, **more):
    return PoolSpec(id=name, target_dedicated_nodes=nodes, **more)


def test_a_user_has_only_so_many_pools_and_an_administrator_any_number(yard, ada):
    for name, owner in zip("abcde", (ADMIN, ADMIN, ADMIN, ada, ada), strict=True):
        yard.do(pool_operations.add_pool, pool(name, 3 * (owner == ADMIN)), owner)
    assert refusal(yard, pool_operations.add_pool, pool("f"), ada).code == "PoolQuotaReached"
    yard.do(pool_operations.delete_pool, "e", UNCONDITIONAL)
    yard.do(pool_operations.add_pool, pool("f"), ada)


def test_no_way_of_sizing_a_pool_passes_the_users_nodes(yard, ada):
    yard.do(pool_operations.add_pool, pool("a", 1), ada)
    assert refusal(yard, pool_operations.add_pool, pool("b", 2), ada).code == "NodeQuotaReached"
    yard.do(pool_operations.add_pool, pool("b"), ada)
    for growth in (
        (pool_operations.resize_pool, "b", Resize(target_dedicated_nodes=1, target_low_priority_nodes=1)),
        (pool_replacement.put_pool, pool("b", 2, display_name="changed"), DrainOption.REQUEUE),
    ):
        assert refusal(yard, *growth, UNCONDITIONAL).code == "NodeQuotaReached"
    assert yard.do(lambda state: state.pool("b").spec) == pool("b")
    yard.do(pool_operations.resize_pool, "b", Resize(target_dedicated_nodes=1), UNCONDITIONAL)


def test_a_formula_that_asks_for_too_many_nodes_fails_its_evaluation(yard, ada):
    formula = "$TargetDedicatedNodes = 3;"
    yard.do(pool_operations.add_pool, pool("a", enable_auto_scale=True, auto_scale_formula=formula), ada)
    record = yard.do(lambda state: state.pool("a").record)
    assert (record.auto_scale_run.error.code, record.spec.target_dedicated_nodes) == ("NodeQuotaReached", 0)


def test_a_user_has_only_so_many_schedules(yard, ada):
    rest = {"schedule": {}, "jobSpecification": {"poolInfo": {"poolId": "none"}}}
    *allowed, extra = (decode(ScheduleSpec, {"id": name} | rest) for name in "abc")
    for spec in allowed:
        yard.do(schedules.add_schedule, spec, ada)
    assert refusal(yard, schedules.add_schedule, extra, ada).code == "ScheduleQuotaReached"
    yard.do(schedules.add_schedule, extra, ADMIN)
