"""When the server may take a machine's tasks for ended. It needs no Ray."""

import pytest

from batchyard.engines.ray.leases import SLACK_SECONDS, LeaseWatch, Renewal
from batchyard.host.lease import MARGIN_SECONDS

pytestmark = pytest.mark.local_engine

FIRST, SECOND = Renewal(b"1", 100), Renewal(b"2", 100)
END = 100 + MARGIN_SECONDS


def is_lost(watch, renewal, asked, answered=None):
    """The server's own record says that the lease is 10 seconds."""
    renewals = {"m": renewal} if renewal else {}
    return watch.ended({"m": 10}, renewals, asked=asked, answered=answered or asked) == ["m"]


def test_the_machines_own_length_counts_from_the_answer_that_first_showed_its_entry():
    watch = LeaseWatch()
    assert not is_lost(watch, FIRST, 0, answered=7)
    assert not is_lost(watch, FIRST, END + 7)
    assert is_lost(watch, FIRST, END + 8)


def test_a_read_that_began_in_time_proves_nothing_however_late_its_answer():
    watch = LeaseWatch()
    assert not is_lost(watch, FIRST, 0)
    assert not is_lost(watch, FIRST, END - 1, answered=1000)


def test_a_renewal_or_a_hello_begins_the_count_again():
    watch = LeaseWatch()
    assert not is_lost(watch, FIRST, 0)
    assert not is_lost(watch, SECOND, 1000)
    watch.heard("m")
    assert not is_lost(watch, SECOND, 2000)
    assert is_lost(watch, SECOND, 2001 + END)


def test_without_an_entry_the_recorded_lease_counts():
    watch = LeaseWatch()
    assert not is_lost(watch, None, 0)
    assert not is_lost(watch, None, 10 + SLACK_SECONDS + MARGIN_SECONDS)
    assert is_lost(watch, None, 11 + SLACK_SECONDS + MARGIN_SECONDS)
