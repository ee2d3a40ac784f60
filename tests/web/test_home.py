"""The first page, machines and pools."""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.server import ServerProcess
from tests.support.waiting import until_exists
from tests.web.yard import Yard, card, show, task

_COLOURS = "parts => parts.map(part => getComputedStyle(part).backgroundColor)"
_OVERFLOWING = """() => [...document.querySelectorAll('main .card *:not(.scroller *, .scroller)')]
    .filter(part => part.getBoundingClientRect().right > part.closest('.card').getBoundingClientRect().right)
    .map(part => part.className)"""


def meter(page, name):
    return card(page, "Machines").get_by_role("img", name=re.compile(name))


def test_a_team_sees_who_holds_the_machine_whose_turn_it_is_and_their_own_jobs(visitor, tmp_path):
    with (
        ServerProcess(tmp_path / "data", "--gpus", "2") as server,
        Yard(server) as admin,
        Yard(server.add_user("ada")) as ada,
        Yard(server.add_user("bob")) as bob,
        visitor(bob.endpoint) as page,
    ):
        pool = admin.pool()
        ada.await_counts(ada.job(pool, [task("train", memory="512M", gpus=1)]), running=1)
        low = ada.job(pool, [task("secret-task")], displayName="secret name")
        high = ada.job(pool, [task("a"), task("b")], priority=5)
        blocked = ada.job(pool, [task("c", dependsOn={"taskIds": ["secret-parent"]})], usesTaskDependencies=True)
        own = bob.job(pool, [task("mine", gpus=1)])
        bob.log_in(page)

        expect(meter(page, "GPUs reserved: 1 of 2").locator("i")).to_have_attribute("title", "ada: 1")
        expect(meter(page, "Memory reserved: 512 MiB of")).to_be_visible()
        expect(meter(page, "Memory in use").locator("i[title^='ada:']")).to_have_count(1)
        expect(card(page, "Machines").locator(".legend")).to_have_text(re.compile("^ada1 task · 512 MiB · 1 GPU in"))

        queue = card(page, "Queue")
        expect(queue.locator("a.name")).to_have_text([own, high, low, blocked])
        expect(queue.locator(".place")).to_have_text(["1", "2", "3", "\N{EN DASH}"])
        expect(queue.locator(".state").nth(1)).to_have_text("another user's turn")
        told = bob.get(f"/batchyard/v1/jobs/{own}/tasks/mine/why")["message"]
        expect(queue.locator(".cause p")).to_have_text([told])
        session = bob.session()
        assert not re.search("secret|Parent", session.get("api/queue").text)
        session.close()

        jobs = card(page, "Latest jobs")
        expect(jobs.locator("a.name")).to_have_text([own])
        jobs.get_by_role("button", name="Everyone's").click()
        expect(jobs.locator("a.name")).to_have_count(5)

        (machine,) = admin.get("/batchyard/v1/machines")["value"]
        admin.request("PUT", f"/batchyard/v1/machines/{machine['machine']}/drain")
        patiently = {"nodeDisableSchedulingOption": "taskcompletion"}
        admin.request("POST", f"/batchyard/v1/pools/{pool}/nodes/{machine['nodes'][0]['nodeId']}/drain", body=patiently)
        expect(card(page, "Machines").locator(".state")).to_have_text("draining")


def test_the_machine_shows_what_a_job_reserves_and_really_uses_and_leads_to_its_pools(page, yard):
    pool = yard.pool()
    job = yard.job(pool, [task("busy", "while :; do :; done", memory="512M")])
    expect(card(page, "Latest jobs")).to_contain_text(job)
    expect(page.get_by_role("group", name="Whose jobs")).to_have_count(0)
    page.keyboard.press("4")
    machines = card(page, "Machines")
    expect(machines.locator(".identity")).to_contain_text(f"{os.uname().nodename}up")
    expect(meter(page, "Memory reserved").locator(f"i[title='{job}: 512 MiB']")).to_have_count(1)
    expect(meter(page, "Cores in use").locator(f"i[title^='{job}:']")).to_have_count(1)
    machines.get_by_role("link", name=pool).click()
    expect(page.locator("h1")).to_have_text(pool)


def test_the_queue_is_paged_and_keeps_its_page_over_a_reload(page, yard):
    pool = yard.pool(nodes=0)
    jobs = [yard.job(pool, [task("t")]) for _ in range(9)]
    queue = card(page, "Queue")
    expect(queue.locator("a.name")).to_have_text(jobs[:8])
    expect(queue.locator(".cause").first).to_have_text(f"stuckPool {pool} has no nodes.")
    queue.get_by_role("button", name="Next").click()
    expect(queue.locator("a.name")).to_have_text(jobs[8:])
    page.reload()
    expect(queue.locator(".place")).to_have_text(["9"])


def test_a_busy_node_that_is_drained_says_so_and_its_slots_are_not_free(page, yard, tmp_path):
    pool = yard.pool(nodes=2, slots=3)
    job = yard.job(pool, [task("t", until_exists(tmp_path / "go"))])
    shown = card(page, f"Pool {pool}")
    expect(shown).to_contain_text("1 in use, 5 free")
    node = yard.get(f"/jobs/{job}/tasks/t")["nodeInfo"]["nodeId"]
    patiently = {"nodeDisableSchedulingOption": "taskcompletion"}
    yard.request("POST", f"/batchyard/v1/pools/{pool}/nodes/{node}/drain", body=patiently)
    expect(shown.locator(".node .state")).to_have_text(["draining"])
    expect(shown).to_contain_text("1 in use, 3 free, 2 unavailable")
    expect(shown.locator(".unavailable")).to_have_count(2)
    (tmp_path / "go").touch()
    expect(shown.locator(".node .state")).to_have_text(["drained"])
    expect(shown).to_contain_text("0 in use, 3 free, 3 unavailable")


def test_a_failed_start_task_shows_its_standard_error_and_leads_to_its_output(page, yard, unique_id):
    pool, script = unique_id("pool"), "echo installing; echo no such package >&2; exit 100"
    start = {"commandLine": task("", script)["commandLine"], "waitForSuccess": True}
    yard.request("POST", "/pools", body={"id": pool, "vmSize": "any", "targetDedicatedNodes": 1, "startTask": start})
    try:
        shown = card(page, f"Pool {pool}")
        expect(shown.locator(".note")).to_contain_text(re.compile("failed on 1 node.*100.*no such package"))
        expect(shown).to_contain_text("0 free, 1 unavailable")
        shown.get_by_role("link", name="Output on").click()
        expect(card(page, "Output of the start task").get_by_role("log")).to_contain_text("no such package")
    finally:
        yard.request("DELETE", f"/pools/{pool}")


def test_each_job_has_its_own_colour_and_keeps_it(page, yard):
    pool = yard.pool(slots=15)
    jobs = [yard.job(pool, [task("t")]) for _ in range(15)]
    taken = card(page, f"Pool {pool}").locator(".taken")
    expect(taken).to_have_count(15)
    before = taken.evaluate_all(_COLOURS)
    assert len(set(before)) == 15
    yard.request("DELETE", f"/jobs/{jobs[0]}/tasks/t")
    expect(taken).to_have_count(14)
    assert taken.evaluate_all(_COLOURS) == before[1:]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_longest_ids_stay_inside_their_cards(page, yard, unique_id, width):
    pool, job = (unique_id(kind).ljust(63, "w") for kind in ("pool", "job"))
    yard.request("POST", "/pools", body={"id": pool, "vmSize": "any", "targetDedicatedNodes": 1})
    yard.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": pool}})
    try:
        yard.add(job, [task("a"), task("b")])
        page.set_viewport_size({"width": width, "height": 800})
        for place, titles in ("", ["Machines", "Queue", f"Pool {pool}"]), ("machines", ["Machines"]):
            show(page, place)
            for title in titles:
                expect(card(page, title)).to_contain_text(job)
            assert page.evaluate(_OVERFLOWING) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    finally:
        yard.request("DELETE", f"/jobs/{job}")
        yard.request("DELETE", f"/pools/{pool}")
