"""Waits that say what they were for when they run out."""

import time

from batchyard.client.errors import RefusedError, UnreachableError
from tests.support.waiting import wait_for

PATIENCE = 120
BUSY = 503


class ChaosError(Exception):
    """The run cannot go on."""


def expect(what, condition, seconds=PATIENCE):
    try:
        return wait_for(condition, seconds)
    except TimeoutError:
        raise ChaosError(f"waited {seconds} s for {what}") from None


def expect_none(what, find, seconds=PATIENCE):
    """Until `find` gives no names. The error lists those that are left."""
    try:
        wait_for(lambda: not find(), seconds)
    except TimeoutError:
        raise ChaosError(f"waited {seconds} s for {what}: {', '.join(sorted(find()))}") from None


def insist(request):
    """Repeat a request until it is answered."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return request()
        except (UnreachableError, RefusedError) as error:
            if time.monotonic() > deadline or (isinstance(error, RefusedError) and error.status != BUSY):
                raise
        time.sleep(0.05)
