"""The checks on users notice a core that has been broken on purpose."""

from contextlib import closing

import pytest

from batchyard.core.placement import caps, preemption
from batchyard.core.state import fair_share
from tests.core.placement.test_fair_share import add_user, submit
from tests.core.yard import Yard

_make_room_for = preemption._make_room_for


@pytest.fixture
def yard():
    yard = Yard()
    with closing(yard.store):
        yield yard


def test_a_cap_that_is_ignored_is_caught(yard, monkeypatch):
    monkeypatch.setattr(caps, "check", lambda *arguments: None)
    yard.add_pool(slots=2)
    add_user(yard, "ada", max_cores=1)
    with pytest.raises(AssertionError, match="past the cap"):
        submit(yard, "ada", 2)


def test_serving_users_in_a_fixed_order_is_caught(yard, monkeypatch):
    monkeypatch.setattr(fair_share, "_rank", lambda *arguments: None)
    yard.add_pool(slots=2)
    submit(yard, "ada", 3)
    submit(yard, "bob", 1)
    with pytest.raises(AssertionError, match="goes before a newcomer"):
        yard.finish("ada0")


def test_preempting_another_users_task_is_caught(yard, monkeypatch):
    def take_from_anyone(state, pool):
        jobs = (
            []
            if any(order.stop for order in state.orders.values())
            else list(state.preemptible.get(pool.name, {}).values())
        )
        return bool(jobs) and _make_room_for(state, pool, max(state.users), jobs)

    monkeypatch.setattr(preemption, "_make_room", take_from_anyone)
    yard.add_pool()
    submit(yard, "ada", 1, job={"allow_task_preemption": True})
    with pytest.raises(AssertionError, match="preempted for no higher priority"):
        submit(yard, "bob", 1, job={"priority": 1})
