"""What generated requests have found, kept by value."""

import pytest

from tests.fuzz.caller import Caller


@pytest.mark.parametrize("interval", ["P8000Y", "P29000Y"])
def test_a_schedule_that_is_next_due_after_the_year_9999_can_be_read(server, unique_id, interval):
    caller, schedule, job = Caller(server), unique_id(), {"poolInfo": {"poolId": "nowhere"}}
    timetable = {"recurrenceInterval": interval}
    caller.ok("POST", "/jobschedules", {"id": schedule, "schedule": timetable, "jobSpecification": job})
    shown = caller.ok("GET", f"/jobschedules/{schedule}").json
    assert shown["executionInfo"]["nextRunTime"] == "9999-12-31T23:59:59.9999999Z"
    caller.ok("DELETE", f"/jobschedules/{schedule}")
