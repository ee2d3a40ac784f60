"""A gang's page: every attempt, its culprit, its barriers and its stacks."""

import re
import shlex
import sys

from playwright.sync_api import expect

from tests.support.waiting import until_exists, wait_for
from tests.web.yard import card, show, task

HANG = """\
import os, time
def load_batch(): print("up", flush=True); time.sleep(600)
def step(): print("up", flush=True); time.sleep(600)
load_batch() if os.environ["BATCHYARD_RANK"] == "2" else step()
"""


def gang(size, script, retries=0, **options):
    roles = [{"name": "worker", "numTasks": size}]
    return task("train", script, gang={"roles": roles, **options}, constraints={"maxTaskRetryCount": retries})


def rows(page):
    return card(page, "Members").locator("tbody tr")


def hang(tmp_path):
    (tmp_path / "train.py").write_text(HANG)
    return shlex.join(["exec", sys.executable, "-S", str(tmp_path / "train.py")])


def test_the_culprit_of_a_large_gang_comes_first(page, yard):
    script = 'if [ "$BATCHYARD_RANK" = 37 ]; then echo "I broke"; exit 3; fi; exec sleep 600'
    job = yard.job(yard.pool(nodes=2, slots=20), [gang(40, script)])
    yard.await_counts(job, failed=1)
    show(page, f"jobs/{job}/tasks/train")
    expect(rows(page).first).to_have_text(re.compile(r"^/job:worker/task:37at fault37failed3"))
    expect(rows(page).nth(1)).to_have_text(re.compile(r"^/job:worker/task:00stopped"))
    expect(card(page, "Members")).to_contain_text("39 stopped, 1 failed")
    expect(page.get_by_role("log")).to_contain_text("I broke")

    show(page, f"jobs/{job}/tasks/train?rank=20")
    expect(rows(page).locator("[aria-current]")).to_have_text("/job:worker/task:20")
    card(page, "Members").get_by_role("button", name="Previous").click()
    expect(rows(page).first).to_contain_text("at fault")


def test_each_attempt_keeps_its_members_and_barriers_when_their_nodes_are_gone(page, yard, tmp_path):
    # Rank 1 fails the first attempt before the barrier "late", and rank 0 the second.
    go, again = tmp_path / "go", tmp_path / "again"
    first = f'if [ "$BATCHYARD_RANK" = 1 ]; then {until_exists(go)}; touch {again}; echo one; exit 3; fi'
    second = 'if [ "$BATCHYARD_RANK" = 0 ]; then echo two; exit 4; fi; exec sleep 600'
    pool = yard.pool(nodes=2)
    job = yard.job(pool, [gang(2, f"if [ -e {again} ]; then {second}; fi; {first}; batchyard barrier late", retries=1)])
    show(page, f"jobs/{job}/tasks/train")
    expect(card(page, "Barriers")).to_contain_text("1 of 2 arrived")
    go.touch()
    yard.await_counts(job, failed=1)
    yard.request("POST", f"/pools/{pool}/resize", body={"targetDedicatedNodes": 0})
    wait_for(lambda: not yard.get(f"/pools/{pool}/nodes")["value"])
    expect(rows(page).first).to_have_text(re.compile(r"^/job:worker/task:0at fault0failed4"))
    expect(card(page, "Barriers")).to_contain_text("No barrier has been reached")

    show(page, f"jobs/{job}")
    expect(page.locator(".bar.task")).to_have_count(4)
    expect(page.locator(".bar.bystander")).to_have_count(2)
    page.get_by_role("link", name="train #1, try 1: failed, at fault").click()
    expect(rows(page).first).to_have_text(re.compile(r"^/job:worker/task:1at fault1failed3"))
    expect(card(page, "Barriers")).to_contain_text(re.compile("late.*abandoned.*Missing: /job:worker/task:1"))
    expect(page.get_by_role("log")).to_have_text(re.compile(r"^one\s*$"))


def check_stacks(page):
    groups = card(page, "Stacks").locator("details")
    expect(groups).to_have_count(2)
    expect(groups.first.locator("summary")).to_have_text("/job:worker/task:2in load_batch at train.py:2the odd one out")
    expect(groups.first.get_by_role("listitem")).to_have_text(
        [re.compile("^<module> .*:4$"), re.compile("^load_batch")]
    )
    expect(groups.last).to_contain_text(re.compile("^2 processesin step.*task:0, /job:worker/task:1"))


def test_the_stacks_of_a_hang_are_grouped_on_request_and_kept_with_the_attempt_that_stalled(page, yard, tmp_path):
    pool = yard.pool(slots=3)
    job = yard.job(pool, [gang(3, hang(tmp_path))])
    for rank in range(3):
        show(page, f"jobs/{job}/tasks/train?rank={rank}")
        expect(card(page, f"Output of /job:worker/task:{rank}").get_by_role("log")).to_contain_text("up")
    page.get_by_role("button", name="Take stacks").click()
    check_stacks(page)

    # The page also looks unasked, here without the minute's wait.
    page.route(
        "**/silent-gangs?*", lambda route: route.continue_(url=route.request.url.replace("seconds=60", "seconds=0"))
    )
    show(page, f"jobs/{job}")
    expect(card(page, "Summary")).to_contain_text(re.compile("no output for .*task:2 is in load_batch"))
    page.get_by_role("link", name="See the stacks of train").click()
    check_stacks(page)
    yard.request("POST", f"/jobs/{job}/terminate")
    expect(card(page, "Stacks")).to_have_count(0)

    job = yard.job(pool, [gang(3, hang(tmp_path), stallTimeout="PT2S")])
    yard.await_counts(job, failed=1)
    yard.request("POST", f"/pools/{pool}/resize", body={"targetDedicatedNodes": 0})
    wait_for(lambda: not yard.get(f"/pools/{pool}/nodes")["value"])
    # That empties the task's own record of the gang.
    yard.request("POST", f"/jobs/{job}/tasks/train/reactivate")
    show(page, f"jobs/{job}/tasks/train?try=1")
    check_stacks(page)
