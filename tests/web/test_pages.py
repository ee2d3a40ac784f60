"""What the pages show."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import until_exists, wait_for
from tests.web.yard import card, show, task

HOSTILE = "<img src=x onerror=document.title=1><script>document.title=2</script></pre>&amp;"
_TAKEN = (
    "nodes => nodes.map(node => [...node.querySelectorAll('.taken')].map(slot => getComputedStyle(slot).background))"
)


@pytest.mark.parametrize(("fill", "taken"), [("pack", [4, 2, 0]), ("spread", [2, 2, 2])])
def test_pack_and_spread_show_in_the_slots(page, yard, fill, taken):
    pool = yard.pool(nodes=3, slots=4, fill=fill)
    yard.job(pool, [task(f"t{number}") for number in range(3)])
    yard.job(pool, [task(f"t{number}") for number in range(3)])
    shown = card(page, f"Pool {pool}")
    expect(shown.locator(".taken")).to_have_count(6)
    colours = shown.locator(".node").evaluate_all(_TAKEN)
    assert [len(slots) for slots in colours] == taken
    assert len({colour for slots in colours for colour in slots}) == 2

    shown.locator(".node").first.click()
    expect(page.locator("main table").get_by_role("link", name=re.compile(r"^t\d$"))).to_have_count(taken[0])


def test_a_node_that_is_held_names_its_gang(page, yard):
    pool = yard.pool(nodes=2)
    job = yard.job(pool, [task("long")])
    yard.await_counts(job, running=1)
    yard.add(job, [task("train", gang={"roles": [{"name": "worker", "numTasks": 2}]})])
    expect(card(page, f"Pool {pool}").locator(".node")).to_contain_text([f"held for {job}"] * 2)
    page.get_by_role("link", name=f"held for {job}/train", exact=True).click()
    expect(card(page, "Why it waits")).to_contain_text("room is kept")
    expect(card(page, "Members")).to_contain_text("no nodes yet")


def test_a_lane_has_preparation_then_tasks_side_by_side_then_release(page, yard, tmp_path):
    phases = {
        "jobPreparationTask": task("prepare", "echo prepared; sleep 0.1"),
        "jobReleaseTask": task("release", "echo released; sleep 0.1"),
    }
    wait = f"{until_exists(tmp_path / 'go')}; sleep 0.1"
    job = yard.job(yard.pool(nodes=2, slots=2), [task(name, f"{wait}; [ {name} != d ]") for name in "abcd"], **phases)
    show(page, f"jobs/{job}")
    expect(page.locator(".bar.task.running")).to_have_count(4)
    (tmp_path / "go").touch()
    yard.await_counts(job, completed=4)
    yard.request("POST", f"/jobs/{job}/terminate")
    expect(page.locator(".bar.release.succeeded")).to_have_count(2)
    expect(page.locator(".bar.task.succeeded")).to_have_count(3)
    expect(page.locator(".bar.failed")).to_have_attribute("aria-label", re.compile("^d: failed"))

    assert page.locator(".lane").count() == 2
    for lane in page.locator(".lane").all():
        preparation, release, *tasks = (bar.bounding_box() for bar in lane.locator(".bar").all())
        assert tasks[0]["y"] + tasks[0]["height"] <= tasks[1]["y"]
        for box in tasks:
            assert preparation["x"] + preparation["width"] <= box["x"] + 1
            assert box["x"] + box["width"] <= release["x"] + 1

    page.locator(".bar.release").first.click()
    expect(page.get_by_role("log")).to_have_text("released")
    page.get_by_role("button", name="preparation").click()
    expect(page.get_by_role("log")).to_have_text("prepared")


def test_a_gang_shows_who_is_missing_at_a_barrier_and_then_its_verdict(page, yard, tmp_path):
    impatient = "batchyard barrier alone --timeout 0.1 2>/dev/null"
    late = f"{impatient}; {until_exists(tmp_path / 'go')}; echo out of memory >&2; exit 3"
    script = f'echo "I am $BATCHYARD_RANK"; if [ "$BATCHYARD_RANK" = 1 ]; then {late}; fi; batchyard barrier "<b>ready"'
    job = yard.job(yard.pool(nodes=2), [task("train", script, gang={"roles": [{"name": "worker", "numTasks": 2}]})])
    show(page, f"jobs/{job}")
    expect(page.locator(".lane .bar")).to_have_text(["train #0", "train #1"])
    page.locator(".bar").last.click()
    expect(page.get_by_role("log")).to_have_text("I am 1")
    barriers = card(page, "Barriers").get_by_role("listitem")
    expect(barriers.filter(has_text="alone")).to_contain_text(
        re.compile("failed.*Missing: /job:worker/task:0.*timed out")
    )
    expect(barriers.filter(has_text="ready")).to_have_text(
        re.compile(r"Barrier '<b>ready'waiting1 of 2 arrivedMissing: /job:worker/task:1Arrived: /job:worker/task:0$")
    )
    page.get_by_role("link", name="/job:worker/task:0").click()
    expect(page.get_by_role("log")).to_have_text("I am 0")

    (tmp_path / "go").touch()
    expect(card(page, "Verdict")).to_contain_text(re.compile("task:1.*failed first.*out of memory"))
    expect(page.get_by_role("row").filter(has_text="at fault")).to_contain_text("/job:worker/task:1")
    expect(card(page, "Barriers")).to_contain_text(re.compile("abandoned.*Missing: /job:worker/task:1"))


def test_names_and_output_stay_text(page, yard):
    script = f"echo '{HOSTILE}'; printf '\\033[31mred\\033[0m \\377\\n1%%\\r2%%\\r\\n'; echo '{HOSTILE}' >&2; exit 1"
    job = yard.job(yard.pool(), [task("t", script, displayName=HOSTILE)], displayName=HOSTILE)

    def check(*places):
        for place in places:
            expect(place).to_contain_text(HOSTILE)
        assert page.locator("main img, main script").count() == 0
        assert page.title().endswith("Batchyard")

    check(card(page, "Latest jobs"))
    show(page, f"jobs/{job}")
    check(page.locator(".heading"), card(page, "Tasks"), card(page, "Why tasks did not succeed"))
    show(page, f"jobs/{job}/tasks/t")
    check(page.locator(".heading"), card(page, "Summary"), card(page, "Why it failed"), page.get_by_role("log"))
    assert page.get_by_role("log").text_content() == f"{HOSTILE}\nred \ufffd\n2%\n"


def test_a_job_that_can_never_run_says_why_and_what_to_do(page, yard):
    job = yard.job(yard.pool(nodes=0), [task("t")])
    show(page, f"jobs/{job}")
    (told,) = yard.get(f"/batchyard/v1/jobs/{job}/why")["waiting"]
    expect(card(page, "Why tasks wait")).to_contain_text(told["message"])
    expect(page.locator(".remedy")).to_have_text(told["remedy"].replace("`", ""))
    expect(page.locator(".heading")).to_contain_text("stuck")
    expect(card(page, "Timeline")).to_contain_text("Nothing has run yet")


def test_output_outlives_its_node_and_what_is_gone_or_never_was_says_so(visitor, yard):
    with visitor(yard.endpoint, excused=["404"]) as page:
        yard.log_in(page)
        pool = yard.pool()
        job = yard.job(pool, [task("t", "echo hello")])
        yard.await_counts(job, succeeded=1)
        yard.request("POST", f"/pools/{pool}/resize", body={"targetDedicatedNodes": 0})
        wait_for(lambda: not yard.get(f"/pools/{pool}/nodes")["value"])
        show(page, f"jobs/{job}/tasks/t")
        expect(card(page, "Output").get_by_role("log")).to_have_text("hello")
        yard.request("DELETE", f"/jobs/{job}/tasks/t")
        expect(page.locator("main")).to_contain_text("The specified task does not exist.")
        show(page, "constructor/%E0")
        expect(page.locator("main")).to_contain_text("There is no such page")
