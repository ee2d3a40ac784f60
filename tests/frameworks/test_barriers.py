"""A member never comes to a barrier of JAX's or TensorFlow's, which the hosted service keeps."""

import pytest

from tests.support.gangs import command_line


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_the_absent_member_is_blamed_for_a_barriers_timeout(start_gang, framework):
    gang = start_gang(framework, 2, line=command_line("absent.py", framework), coordination="hosted")
    failure = gang.await_failure()
    assert (failure["code"], failure["Rank"]) == ("GangMemberAbsent", "1"), failure
    last = gang.client.get(f"/batchyard/v1{gang.route}/barriers")["value"][-1]
    assert (last["title"], last["state"], last["arrived"], last["missing"]) == ("Barrier 'ready'", "failed", [0], [1])
