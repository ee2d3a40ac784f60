"""Finding jobs and tasks, and a sweep as a table. The tests share one account, which they only read."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from batchyard.cli.jobfile import plan
from batchyard.model.errors import BatchError
from batchyard.model.replies.status import Result
from batchyard.model.specs.wire import encode
from batchyard.store.queries.task_search import TaskSearch
from batchyard.web.views import task_table
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tests.web.yard import Yard, card, show, task

LONG = "j" * 63
SCRIPT = "import sys, time; held = b'x' * ({size} << 20); time.sleep({size} / 100); sys.exit({size} == 9)"
SWEEP = {
    "id": "fit",
    "commandLine": [sys.executable, "-c", SCRIPT],
    "sweep": {"size": ["9", "100", "40"], "Task": ['a "b"', "Été"]},
}
SWEPT = [f"fit-{number}" for number in range(1, 7)]


def add_job(yard, name, pool, tasks=(), **more):
    yard.request("POST", "/jobs", body={"id": name, "poolInfo": {"poolId": pool}, **more})
    yard.add(name, tasks)


def end(yard, job):
    yard.request("POST", f"/jobs/{job}/terminate")
    wait_for(lambda: yard.get(f"/jobs/{job}")["state"] == "completed")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finding")
    with (
        ServerProcess(folder / "data") as server,
        Yard(server.add_user("ada")) as ada,
        Yard(server.add_user("bob")) as bob,
    ):
        pool = ada.pool(slots=8)
        made = plan.from_content({"tasks": [SWEEP]}, folder)
        add_job(ada, "sweep", pool, list(map(encode, made.tasks)), metadata=encode(made.job)["metadata"])
        limited = task("late", constraints={"maxWallClockTime": "PT0.2S"})
        mixed = [task("good", "true"), task("bad", "exit 3"), limited, task("dropped"), task("busy")]
        add_job(ada, "mixed", pool, [*mixed, task("held", dependsOn={"taskIds": ["busy"]})], usesTaskDependencies=True)
        ada.request("POST", "/jobs/mixed/tasks/dropped/terminate")
        ada.await_counts("sweep", completed=6)
        ada.await_counts("mixed", completed=4, running=1)
        end(ada, "sweep")
        between = int(time.time() * 1000) + 1
        add_job(ada, "named", "none", [task("t", "render 100% [x]")], displayName="Nightly ÜBUNG <b>failed</b>")
        end(ada, "named")
        gang = {"id": "g", "gang": {"roles": [{"name": "w", "numTasks": 2, "commandLine": "torchrun model.py"}]}}
        add_job(bob, LONG, "p" * 63, [gang, task("t" * 63)], displayName="Bob's own")
        with closing(ada.session()) as as_ada, closing(bob.session()) as as_bob:
            yield SimpleNamespace(ada=ada, bob=bob, as_ada=as_ada, as_bob=as_bob, between=between)


@pytest.fixture(scope="module")
def _tab(browser, lab):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        lab.ada.log_in(page)
        yield page


@pytest.fixture
def tab(_tab):
    faults = []
    _tab.on("pageerror", faults.append)
    yield _tab
    assert faults == []


def ids(session, address, **query):
    reply = session.get(f"api/{address}", params=query).raise_for_status().json()
    found = [item["id"] for item in reply["value"]]
    assert reply["total"] == len(found) + query.get("skip", 0)
    return found


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, [LONG, "named", "mixed", "sweep"]),
        ({"text": "MIX"}, ["mixed"]),
        ({"text": "nightly übung"}, ["named"]),
        ({"text": '"übung nightly"'}, []),
        ({"text": "sleep({size}"}, ["sweep"]),
        ({"text": '"exit 3'}, ["mixed"]),
        ({"text": "%"}, ["named"]),
        ({"text": "r_nder"}, []),
        ({"text": "ü*"}, []),
        ({"text": "') OR ('"}, []),
        ({"text": "bob"}, [LONG]),
        ({"text": "failed"}, ["named", "sweep"]),
        ({"text": "running exit"}, ["mixed"]),
        ({"state": "failed"}, ["sweep"]),
        ({"state": "cancelled"}, ["named"]),
        ({"state": "stuck"}, [LONG]),
        ({"state": "waiting"}, []),
        ({"owner": "me", "skip": 1}, ["mixed", "sweep"]),
        ({"user": "bob"}, [LONG]),
        ({"user": "nobody"}, []),
        ({"age": 0}, [LONG, "mixed"]),
    ],
    ids=str,
)
def test_jobs_are_found_by_name_command_owner_and_state(lab, query, found):
    assert ids(lab.as_ada, "jobs", **query) == found


def test_a_span_of_time_finds_the_jobs_that_were_under_way_in_it(lab):
    assert ids(lab.as_ada, "jobs", since=lab.between) == [LONG, "named", "mixed"]
    assert ids(lab.as_ada, "jobs", until=lab.between - 1) == ["mixed", "sweep"]


def test_a_search_reveals_nothing_that_the_list_hides(lab):
    for word in ("nightly", "render", "sleep({size}"):
        assert ids(lab.as_ada, "jobs", text=word) != []
        assert ids(lab.as_bob, "jobs", text=word) == []
    assert ids(lab.as_bob, "jobs", text="failed") == ["sweep"]
    shown = [(job["displayName"], job["command"]) for job in lab.as_bob.get("api/jobs").json()["value"]]
    assert shown == [("Bob's own", "torchrun model.py"), *[(None, None)] * 3]


def test_each_result_finds_just_the_tasks_that_show_it(lab):
    address = "jobs/mixed/task-table"
    everything = lab.as_ada.get(f"api/{address}").json()["value"]
    shown = {item["status"]["result"]: (item["id"], item["status"]["words"]) for item in everything}
    assert set(shown) == {"succeeded", "failed", "timedOut", "cancelled", "running", "waiting"}
    for result, (name, words) in shown.items():
        assert ids(lab.as_ada, address, state=result) == ids(lab.as_ada, address, text=words) == [name]
    assert ids(lab.as_ada, address, sort="state") == ["bad", "late", "dropped", "busy", "held", "good"]
    assert ids(lab.as_ada, address, state="notRun") == ids(lab.as_ada, "jobs/named/task-table", state="waiting") == []
    assert ids(lab.as_ada, "jobs/named/task-table", text="not run") == ["t"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"text": "size=100"}, [3, 4]),
        ({"text": "size=1e2"}, [3, 4]),
        ({"text": "size=10"}, []),
        ({"text": "size>9 size<100"}, [5, 6]),
        ({"text": "Task>5"}, []),
        ({"text": 'Task="a ""b""" size!=40'}, [1, 3]),
        ({"text": "éTÉ"}, [2, 4, 6]),
        ({"text": "sweep_size"}, []),
        ({"text": "été", "state": "failed"}, [2]),
        ({"sort": "sweep.size"}, [1, 2, 5, 6, 3, 4]),
        ({"sort": "-sweep.Task", "skip": 1}, [4, 6, 1, 3, 5]),
        ({"sort": "-memory", "text": "Task=Été"}, [4, 6, 2]),
        ({"sort": "-id", "state": "succeeded"}, [6, 5, 4, 3]),
    ],
    ids=str,
)
def test_a_sweep_is_narrowed_and_sorted_by_its_values(lab, query, found):
    assert ids(lab.as_ada, "jobs/sweep/task-table", **query) == [f"fit-{number}" for number in found]


def test_time_sorts_by_the_times_that_are_shown_and_tasks_without_one_come_last(lab):
    rows = lab.as_ada.get("api/jobs/sweep/task-table", params={"sort": "-time"}).json()["value"]
    times = [row["ended"] - row["started"] for row in rows]
    assert times == sorted(times, reverse=True)
    for order in ("time", "-time"):
        assert ids(lab.as_ada, "jobs/mixed/task-table", sort=order)[-1] == "held"


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ({"sort": "sweep.nothing"}, "sort: expected one of"),
        ({"state": "green"}, "state: expected one of"),
        ({"text": "a " * 11}, "at most 10 words"),
        ({"text": "a" * 2001}, "at most 2,000 characters"),
    ],
    ids=["sort", "state", "words", "length"],
)
def test_a_bad_search_is_refused_with_its_cause(lab, query, problem):
    reply = lab.as_ada.get("api/jobs/sweep/task-table", params=query)
    assert (reply.status_code, problem in reply.text) == (400, True)


def test_too_many_tasks_to_sort_are_refused_before_any_is_read():
    counts = {Result.WAITING: task_table.MOST_SCANNED, Result.FAILED: 1}
    listing = TaskSearch(job=None, now=0, active_result=Result.WAITING)
    assert task_table._known_total(listing, counts) == task_table.MOST_SCANNED + 1
    assert task_table._known_total(replace(listing, order="time", result=Result.FAILED), counts) == 1
    with pytest.raises(BatchError, match="these are 1,000,001"):
        task_table._known_total(replace(listing, order="time"), counts)


def test_an_array_of_sbatch_shows_its_script_and_counts_its_elements_in_order(server, yard, tmp_path):
    (tmp_path / "align.sh").write_text("#!/bin/sh\ntrue\n")
    subprocess.run([sys.executable, "-m", "batchyard", "slurm", "install", tmp_path / "bin"], check=True)
    command = [tmp_path / "bin/sbatch", "--parsable", "--hold", "--array=8-11", "-J", "reads", "align.sh"]
    job = subprocess.check_output(command, cwd=tmp_path, env=os.environ | server.environment, text=True).strip()
    with closing(yard.session()) as session:
        reply = session.get("api/jobs", params={"text": "align.sh"}).json()
        assert [(item["id"], item["command"]) for item in reply["value"]] == [(job, str(tmp_path / "align.sh"))]
        assert reply["owners"] == []
        assert ids(session, f"jobs/{job}/task-table") == ["8", "9", "10", "11"]
    yard.request("DELETE", f"/jobs/{job}")


def test_a_script_whose_path_is_not_utf8_does_not_break_the_list(yard):
    record = {"name": "batchyard.slurm", "value": json.dumps({"command": os.fsdecode(b"/caf\xe9.sh")})}
    job = yard.job("none", metadata=[record])
    with closing(yard.session()) as session:
        newest = session.get("api/jobs").raise_for_status().json()["value"][0]
    assert (newest["id"], newest["command"].replace("\ufffd", "")) == (job, "/caf.sh")


def test_the_list_finds_a_name_a_command_and_a_state_and_keeps_its_filters(tab):
    show(tab, "jobs")
    rows = card(tab, "Jobs").locator("tbody a.name")
    expect(card(tab, "Jobs").get_by_role("row", name="sweep")).to_contain_text("time.sleep({size} / 100)")
    expect(card(tab, "Jobs")).to_contain_text("<b>failed</b>")
    for text, found in {"nightly": "named", "time.sleep": "sweep", "running": "mixed"}.items():
        tab.get_by_role("searchbox").fill(text)
        expect(rows).to_have_text([found])
    tab.get_by_label("Owner").select_option("bob")
    tab.get_by_role("button", name="Show all jobs").click()
    expect(rows).to_have_count(4)

    tab.get_by_label("State").select_option(label="cancelled")
    tab.get_by_label("Time", exact=True).select_option(label="Last hour")
    tab.reload()
    expect(rows).to_have_text(["named"])
    expect(tab.get_by_label("State")).to_have_value("cancelled")
    tab.get_by_label("Time", exact=True).select_option(label="Dates…")
    tab.get_by_label("To", exact=True).fill("2001-01-01")
    expect(card(tab, "Jobs")).to_contain_text("No job matches")


def test_a_sweep_is_a_table_that_sorts_and_narrows_by_a_click(tab):
    show(tab, "jobs/sweep")
    table = card(tab, "Tasks")
    rows = table.locator("tbody a.name")
    expect(rows).to_have_text(SWEPT)
    expect(table.get_by_role("columnheader")).to_contain_text(["Task", "size", "Task", "State", "Time", "Peak memory"])
    table.get_by_role("button", name='a "b"').first.click()
    expect(rows).to_have_text(["fit-1", "fit-3", "fit-5"])
    table.get_by_role("button", name="Peak memory").click()
    expect(rows).to_have_text(["fit-3", "fit-5", "fit-1"])
    expect(table.locator("tbody tr").first).to_contain_text(re.compile(r"1\d\d MiB"))
    table.get_by_role("button", name="Peak memory").click()
    tab.reload()
    expect(rows).to_have_text(["fit-1", "fit-5", "fit-3"])
    expect(table.get_by_role("columnheader", name="Peak memory")).to_have_attribute("aria-sort", "ascending")
    table.get_by_role("button", name="failed 2").click()
    expect(rows).to_have_text(["fit-1"])


@pytest.mark.parametrize("width", [390, 1280])
def test_no_column_is_cut_off_by_the_longest_ids(visitor, lab, width):
    with visitor(lab.bob.endpoint) as page:
        page.set_viewport_size({"width": width, "height": 800})
        lab.bob.log_in(page)
        for place, title, name in (("jobs", "Jobs", LONG), (f"jobs/{LONG}", "Tasks", "t" * 63)):
            show(page, place)
            expect(card(page, title).get_by_role("link", name=name)).to_be_visible()
            assert card(page, title).locator(".scroller").evaluate("it => it.scrollWidth - it.clientWidth") == 0
