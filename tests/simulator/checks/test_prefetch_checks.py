"""A core that leaves tasks prefetched when it should take them back is caught, whatever the reason was."""

from contextlib import closing

import pytest

from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.orders import orders
from batchyard.core.pools import pool_operations
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.protocol.messages import Stop
from batchyard.model.specs.jobs import JobPatch
from batchyard.model.specs.pools import Resize
from tests.core.tasks.test_prefetch import RUNNING, get_through
from tests.core.yard import Yard, gang_of


def a_node_comes_free(yard):
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)


def a_higher_priority_waits(yard):
    yard.add_job("high", priority=1)
    yard.add_tasks("urgent", job="high")


def an_equal_job_is_due_its_turn(yard):
    yard.add_job("equal")
    yard.add_tasks("next", job="equal")


def a_gang_waits(yard):
    yard.add_tasks("train", gang=gang_of(1))


def the_job_gets_a_limit(yard):
    yard.do(job_operations.update_job, "job", JobPatch(max_parallel_tasks=1), UNCONDITIONAL)


def the_job_is_terminated(yard):
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)


def a_task_is_terminated(yard):
    yard.do(task_operations.terminate_task, "job", str(RUNNING + 1), UNCONDITIONAL)


_FINDINGS = {
    a_node_comes_free: "a slot idles",
    a_higher_priority_waits: "would pass",
    an_equal_job_is_due_its_turn: "would pass",
    a_gang_waits: "waits for room that is kept for a gang",
    the_job_gets_a_limit: "waits for JobRecord.*max_parallel_tasks=1",
    the_job_is_terminated: "waits for JobRecord.*TERMINATING",
    a_task_is_terminated: "waits though it is to be stopped",
}


@pytest.mark.parametrize("event", _FINDINGS)
def test_a_core_that_takes_nothing_back_is_caught(monkeypatch, event):
    yard = Yard()
    get_through(yard, duration=0)
    monkeypatch.setattr(prefetch, "_recall", lambda state, node: None)
    monkeypatch.setattr(orders, "tell_agent", tell_all_but_stop)
    with closing(yard.store), pytest.raises(AssertionError, match=_FINDINGS[event]):
        event(yard)


def tell_all_but_stop(state, order, command, tell=orders.tell_agent):
    if not isinstance(command, Stop):
        tell(state, order, command)
