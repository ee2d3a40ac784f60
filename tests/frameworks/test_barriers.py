"""A member never comes to a barrier of JAX's or TensorFlow's, which the hosted service keeps."""

import pytest

from tests.support.gangs import PATIENCE, command_line
from tests.support.waiting import wait_for

each_framework = pytest.mark.parametrize("framework", ["jax", "tensorflow"])


def start(start_gang, framework, timeout, **settings):
    line = command_line("absent.py", framework, timeout)
    return start_gang(framework, 2, line=line, coordination="hosted", **settings)


def check_record(gang, code, state):
    failure = gang.await_failure()
    assert (failure["code"], failure["Rank"]) == (code, "1"), failure
    assert "did not arrive at barrier 'ready'" in failure["message"]
    # It need not be the last, as JAX answers the notice of a stop with a barrier of its own.
    barriers = gang.client.get(f"/batchyard/v1{gang.route}/barriers")["value"]
    (ready,) = (each for each in barriers if each["title"] == "Barrier 'ready'")
    assert (ready["state"], ready["arrived"], ready["missing"]) == (state, [0], [1])


@each_framework
def test_the_absent_member_is_blamed_for_a_barriers_timeout(start_gang, framework):
    check_record(start(start_gang, framework, 1), "GangMemberAbsent", "failed")


@pytest.mark.slow
@each_framework
def test_the_absent_member_is_named_after_a_cancel(start_gang, framework):
    gang = start(start_gang, framework, 600, gracePeriod="PT2S")
    why = f"/batchyard/v1{gang.route}/why"
    wait_for(lambda: "has not arrived at barrier 'ready'" in gang.client.get(why)["message"], PATIENCE)
    gang.client.request("POST", f"{gang.route}/terminate")
    check_record(gang, "TaskEnded", "abandoned")


@pytest.mark.slow
@each_framework
def test_the_absent_member_is_blamed_for_a_stall(start_gang, framework):
    # The timeout must outlast the framework's import, which is silent.
    check_record(start(start_gang, framework, 600, stallTimeout="PT30S"), "GangStalled", "abandoned")
