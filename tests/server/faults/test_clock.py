"""The server's wall clock is moved from outside, as an administrator or NTP would."""

import time
from datetime import datetime
from email.utils import formatdate

import pytest

from tests.server.faults.yard import TASKS, PreparedServer, Yard
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

DAY = 86_400
MOVABLE_CLOCK = """
import os, time
real = time.time_ns
time.time_ns = lambda: real() + int(os.readlink({offset!r})) * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


class YardInTime(Yard):
    """Its client's clock moves too, as it would on the same machine."""

    offset = 0

    def set_clock(self, offset):
        self.offset = offset
        draft = self.server.data.with_name("offset.new")
        draft.symlink_to(str(offset))
        draft.replace(draft.with_name("offset"))

    def request(self, *arguments, headers=None, **options):
        dated = {"ocp-date": formatdate(time.time() + self.offset, usegmt=True)}
        return super().request(*arguments, headers=dated | (headers or {}), **options)


@pytest.fixture
def yard(tmp_path):
    (tmp_path / "offset").symlink_to("0")
    with PreparedServer(tmp_path / "data", MOVABLE_CLOCK.format(offset=str(tmp_path / "offset"))) as server:
        yield YardInTime(server).with_job(slots=3)


def test_work_and_timers_go_on_through_a_jump_forward_and_back(yard):
    yard.add_held("held")
    yard.add_held("limited", constraints={"maxWallClockTime": "PT1H"})
    every_minute = {"schedule": {"recurrenceInterval": "PT1M"}, "jobSpecification": {"poolInfo": {"poolId": "pool"}}}
    yard.create("/jobschedules", id="often", **every_minute)

    yard.set_clock(DAY)
    assert yard.request("POST", "/jobs/often:job-1/terminate").status == 202
    assert yard.ended("limited")["result"] == "failure"
    wait_for(lambda: "often:job-2" in yard.listed("/jobs"))
    assert yard.listed("/jobschedules/often/jobs") == ["often:job-1", "often:job-2"]
    yard.add("ahead")

    yard.set_clock(-DAY)
    yard.add("behind", yard.hold, constraints={"maxWallClockTime": "PT0.3S"})
    assert yard.ended("behind")["result"] == "failure"
    ahead, behind = (
        datetime.fromisoformat(yard.read(f"{TASKS}/{name}")["creationTime"]) for name in ("ahead", "behind")
    )
    assert ahead < behind

    yard.release()
    yard.assert_ran_once("held")
    yard.assert_ran_once("ahead")
    assert yard.health().status == 200
    assert f"jumped forward by {DAY} seconds" in yard.log()
    assert f"jumped back by {2 * DAY} seconds" in yard.log()
