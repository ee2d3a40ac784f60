"""The timeline draws every try, as it ended."""

import re
from contextlib import closing

from playwright.sync_api import expect

from tests.formats.released import unpack
from tests.formats.sample import TASKS
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tests.web.yard import Yard, card, show, task


def labels(page, *wanted):
    bars = page.locator(".bar.task")
    expect(bars).to_have_count(len(wanted))
    for label in wanted:
        expect(page.get_by_role("link", name=re.compile(f"^{label}, "))).to_have_count(1)


def test_every_try_is_drawn_whether_its_task_runs_waits_or_has_ended(page, yard, tmp_path):
    once = f"[ -e {tmp_path}/tried ] && echo second && exit; touch {tmp_path}/tried; echo first; exit 1"
    tasks = [
        task("flaky", once, constraints={"maxTaskRetryCount": 1}),
        task("slow", constraints={"maxWallClockTime": "PT1S"}),
        task("long"),
    ]
    job = yard.job(yard.pool(slots=3), tasks)
    show(page, f"jobs/{job}")
    ended = ("flaky, try 1: failed", "flaky, try 2: succeeded", "slow: timed out")
    labels(page, *ended, "long: running")
    yard.request("POST", f"/jobs/{job}/disable", body={"disableTasks": "requeue"})
    labels(page, *ended, "long: interrupted")
    wait_for(lambda: yard.get(f"/jobs/{job}")["state"] == "disabled")
    yard.request("POST", f"/jobs/{job}/enable")
    labels(page, *ended, "long, try 1: interrupted", "long, try 2: running")
    yard.request("POST", f"/jobs/{job}/tasks/long/terminate")
    labels(page, *ended, "long, try 1: interrupted", "long, try 2: cancelled")
    legend = card(page, "Timeline").locator(".legend span")
    expect(legend).to_have_text(["cancelled", "failed", "interrupted", "succeeded", "timed out"])
    assert len(set(legend.locator("i").evaluate_all("all => all.map(it => getComputedStyle(it).background)"))) == 5

    page.get_by_role("link", name="flaky, try 1").click()
    expect(page.get_by_role("log")).to_have_text(re.compile(r"^first\s*$"))


def test_tasks_that_ended_before_tries_had_records_are_drawn(tmp_path):
    with ServerProcess(unpack("version-2", tmp_path)) as server, Yard(server) as yard, closing(yard.session()) as http:
        ended = yard.items(TASKS, {"$filter": "state eq 'completed'"})
        results = {"success": "succeeded", "failure": "failed"}
        wanted = {(each["id"], results[each["executionInfo"]["result"]]) for each in ended}
        lanes = http.get(f"api{TASKS.removesuffix('/tasks')}/timeline").json()["lanes"]
        drawn = {(run["taskId"], run["status"]["result"]) for lane in lanes for run in lane["runs"] if not run["try"]}
    assert ("Bad", "failed") in drawn
    assert drawn == wanted
