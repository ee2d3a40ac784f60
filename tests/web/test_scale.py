"""The page and its requests do not grow with the job."""

import re
import time
from contextlib import closing
from datetime import datetime

import pytest
from playwright.sync_api import expect

from batchyard.client.http import OWN_ROUTES
from tests.web.yard import card, show, task


def elements(page):
    return page.locator("*").count()


def requests_for(page, part):
    return sum(part in address for address in page.addresses)


def test_a_long_queue_is_paged_and_filtered_by_the_server(page, yard):
    job = yard.job("none", [task(f"t-{number:05}") for number in range(3000)])
    show(page, f"jobs/{job}")
    rows = card(page, "Tasks").locator("tbody a")
    expect(rows).to_have_count(50)
    assert elements(page) < 800
    assert requests_for(page, "skip=") == 0

    page.get_by_role("button", name="Next").click()
    expect(rows.first).to_have_text("t-00050")
    page.get_by_role("button", name="Next").click()
    expect(rows.first).to_have_text("t-00100")
    page.reload()
    expect(rows.first).to_have_text("t-00100")
    page.get_by_role("button", name="Previous").click()
    expect(rows.first).to_have_text("t-00050")

    page.get_by_role("searchbox").fill("T-0299")
    expect(rows).to_have_text([f"t-0299{digit}" for digit in range(10)])
    page.get_by_role("searchbox").fill("') or ('")
    expect(card(page, "Tasks")).to_contain_text("No task matches")


def test_many_runs_are_summed_and_a_storm_of_events_is_throttled(page, yard):
    job = yard.job(yard.pool(nodes=2, slots=2))
    began = time.monotonic()
    show(page, f"jobs/{job}")
    expect(card(page, "Tasks")).to_contain_text("no tasks yet")
    yard.add(
        job, [{"id": f"t-{number:04}", "commandLine": "false" if number == 7 else "true"} for number in range(1200)]
    )
    yard.await_counts(job, completed=1200)
    expect(page.get_by_role("button", name="succeeded 1,199")).to_be_visible()
    expect(card(page, "Timeline")).to_contain_text(re.compile("1,200 runs.*summed"))
    # However slow the machine, each source is asked at most twice a second.
    assert requests_for(page, "/taskcounts") <= 2 * (time.monotonic() - began) + 1
    assert elements(page) < 800
    check_sums(yard, job)

    page.get_by_role("button", name="failed 1").click()
    expect(card(page, "Tasks").locator("tbody a")).to_have_text(["t-0007"])

    track = page.locator(".track").first
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 20, box["y"] + 5, steps=3)
    page.mouse.up()
    expect(page.locator(".bar.task").first).to_be_visible()
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".track svg")).to_have_count(2)


def check_sums(yard, job):
    """The area under each lane is the time that its node's tasks took."""
    session = yard.session()
    timeline = session.get(f"api/jobs/{job}/timeline").json()
    session.close()
    tasks = list(yard.items(f"/jobs/{job}/tasks"))
    for lane in timeline["lanes"]:
        runs = [item["executionInfo"] for item in tasks if item["nodeInfo"]["nodeId"] == lane["nodeId"]]
        took = [datetime.fromisoformat(run["endTime"]) - datetime.fromisoformat(run["startTime"]) for run in runs]
        step = (timeline["summed"]["end"] - timeline["summed"]["start"]) / len(lane["busy"]) / 1000
        assert sum(lane["busy"]) * step == pytest.approx(sum(span.total_seconds() for span in took), rel=0.01)
        assert sum(lane["failures"]) == sum(run["result"] == "failure" for run in runs)


def test_a_large_pool_has_one_element_for_each_node_and_its_lanes_are_paged(page, yard):
    pool = yard.pool(nodes=200, slots=4)
    job = yard.job(pool, [task(f"t{number}") for number in range(40)])
    show(page, f"pools/{pool}")
    expect(card(page, "Nodes").get_by_role("link", name=f"{job}: 1 slot")).to_have_count(40)
    assert page.locator(".node").count() == 200
    assert page.locator(".node:not([tabindex='-1'])").count() == 1
    assert elements(page) < 300

    show(page, f"jobs/{job}")
    expect(page.locator(".lane")).to_have_count(32)
    card(page, "Timeline").get_by_role("button", name="Next").click()
    expect(page.locator(".lane")).to_have_count(8)


def test_of_a_long_output_only_the_end_is_fetched(page, yard):
    job = yard.job(yard.pool(), [task("t", "yes $(printf %099d 0) | head -c 20000000; echo the end")])
    yard.await_counts(job, succeeded=1)
    show(page, f"jobs/{job}/tasks/t")
    expect(page.get_by_role("log")).to_contain_text("the end")
    text = page.get_by_role("log").text_content()
    assert text.endswith("the end\n")
    assert len(text) <= 256 * 1024


def test_the_page_of_a_brief_success_asks_for_nothing_that_it_cannot_show(page, yard):
    job = yard.job(yard.pool(), [task("t", "echo done")])
    yard.await_counts(job, succeeded=1)
    # However slow the machine, the try was brief.
    tries = yard.get(f"{OWN_ROUTES}/jobs/{job}/tasks/t/tries")
    tries["value"][0]["endTime"] = tries["value"][0]["startTime"]
    page.route("**/t/tries", lambda route: route.fulfill(json=tries))
    show(page, f"jobs/{job}/tasks/t")
    expect(page.get_by_role("log")).to_contain_text("done")
    assert (requests_for(page, "/t/actions"), requests_for(page, "/t/history")) == (0, 0)


def test_the_machines_use_is_asked_for_before_their_list_has_come(page):
    show(page, "pools")
    expect(card(page, "Machines")).to_have_count(0)
    page.route("**/api/machines", lambda _: None)
    with page.expect_response("**/api/usage") as usage:
        show(page, "machines")
    assert len(usage.value.json()["value"]) == 1
    page.unroute_all(behavior="ignoreErrors")


def test_a_browser_may_keep_the_icon_and_nothing_else(yard):
    with closing(yard.session()) as http:
        kept = {name: http.get(name).headers["cache-control"] for name in ("icon.svg", "main.js", "api/jobs")}
    assert kept == {"icon.svg": "max-age=86400", "main.js": "no-store", "api/jobs": "no-store"}
