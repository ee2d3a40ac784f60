"""A signal raises its exception wherever the main thread is, also between two steps of the standard library."""

import sys
from contextlib import suppress
from itertools import count

import pytest

from batchyard.cli.follow.follower import Follower
from batchyard.cli.signals import Interrupted
from batchyard.model.replies.events import Progress
from batchyard.model.replies.states import JobState


def interrupt_at(step, kind, act):
    """False if `act` has fewer steps. Python runs a handler as a function begins, and after one in C has returned."""
    steps = count()

    def step_on(_frame, event, _argument):
        if event in ("call", "c_return") and next(steps) == step:
            raise kind

    with suppress(kind):
        try:
            sys.setprofile(step_on)
            act()
        finally:
            sys.setprofile(None)
        assert next(steps) <= step, "the signal was lost"
        return False
    return True


@pytest.mark.parametrize("kind", [Interrupted, KeyboardInterrupt])
def test_a_signal_at_any_step_of_a_wait_ends_it_as_a_signal(kind):
    def follow():
        follower = Follower(None, "job", None)
        try:
            follower.wait(0.001)
            follower._enqueue(Progress(state=JobState.ACTIVE))
            list(follower.poll())
        finally:
            follower.__exit__()

    assert next(step for step in count() if not interrupt_at(step, kind, follow)) > 10
