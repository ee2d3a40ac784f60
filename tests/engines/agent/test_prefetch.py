"""Launches that wait at the agent for a slot."""

import pytest

from batchyard.model.protocol.messages import Prefetch, Recall, Resync, Stop
from tests.engines.harness import NODE
from tests.support.waiting import wait_for


def prefetch(machine, name):
    return Prefetch(
        prefetch_key=1, launch=machine.launch_order(["true"], directory=f"workitems/{name}", prefetch_key=1)
    )


def test_each_success_hands_its_slot_on(machine):
    first, waiting = machine.launch_order(["true"], prefetch_key=1), [prefetch(machine, name) for name in "ab"]
    machine.send(first, *waiting)
    second, third = (entry.launch.order for entry in waiting)
    assert [machine.result(order).successor for order in (first.order, second, third)] == [second, third, None]
    assert machine.results[second].start_time >= machine.results[first.order].end_time


@pytest.mark.parametrize(("command", "prefetch_key"), [("false", 1), ("true", 2), ("true", None)])
def test_what_finds_no_slot_comes_back_by_itself(machine, command, prefetch_key):
    first, waiting = machine.launch_order([command], prefetch_key=prefetch_key), prefetch(machine, "a")
    machine.send(first, waiting)
    wait_for(lambda: machine.returned == [waiting.launch.order])
    assert machine.result(first.order).successor is None
    assert not (machine.root / "workitems/a").exists()


def test_a_stop_returns_one_and_a_recall_the_rest(machine):
    first, waiting = machine.launch_order(["true"], prefetch_key=1), [prefetch(machine, name) for name in "abc"]
    a, b, c = (entry.launch.order for entry in waiting)
    machine.send(first, *waiting, Stop(order=b), Recall(node_id=NODE))
    assert machine.result(first.order).successor is None
    assert machine.returned == [b, a, c]


def test_nothing_waits_past_a_hello(machine):
    first = machine.launch_order(["true"], prefetch_key=1)
    machine.send(first, prefetch(machine, "a"), Resync())
    assert machine.result(first.order).successor is None
    assert machine.hellos[-1].unfinished == [first.order]


def test_a_result_outlives_an_agent_that_dies_as_it_starts_the_successor(machine):
    first = machine.launch_order(["true"], prefetch_key=1)
    script = f"kill -9 {machine.agent_pid()}; sleep 600"
    killer = Prefetch(prefetch_key=1, launch=machine.launch_order(script, directory="workitems/killer", prefetch_key=1))
    # With so ample a stock, the first result waits for others before it is sent.
    machine.send(first, killer, *(prefetch(machine, number) for number in range(10)))
    wait_for(lambda: len(machine.hellos) > 1)
    assert first.order in [result.order for result in machine.hellos[-1].finished]
