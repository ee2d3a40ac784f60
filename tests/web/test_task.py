"""A task's page: its tries, its charts and its files."""

import re
import shlex
import sys

import pytest
from playwright.sync_api import expect

from batchyard.client.http import OWN_ROUTES
from tests.formats.released import unpack
from tests.support.server import ServerProcess
from tests.web.yard import Yard, card, show, task

PAGE = "<script>localStorage.stolen = 1</script>"
ODD_NAME = "é #?%41<b>.html"


def finished_job(yard, tasks, outputs):
    job = yard.job(yard.pool(), tasks, run={"outputs": outputs})
    yard.await_counts(job, succeeded=len(tasks))
    # Until its outputs count as fetched, the yard cannot delete it.
    address = f"{OWN_ROUTES}/jobs/{job}"
    yard.request("POST", f"{address}/outputs/fetched", body={"version": yard.get(f"{address}/results")["version"]})
    return job


def saved(page, region, name):
    with page.expect_download() as started:
        card(page, region).get_by_role("button", name=name, exact=True).click()
    return started.value.path().read_text()


def test_a_chart_is_live_and_stays_with_its_try_after_the_node_has_gone(page, yard, tmp_path):
    end = tmp_path / "end"
    program = f"import os, time\nheld = b'x' * 100 * 2**20\nwhile not os.path.exists('{end}'): time.sleep(0.05)"
    second = f"test -e {end} && {{ echo second; while test -e {end}; do sleep 0.05; done; exit; }}"
    script = f"{second}; echo first; {sys.executable} -c {shlex.quote(program)}; false"
    pool = yard.pool()
    job = yard.job(pool, [task("t", script, constraints={"maxTaskRetryCount": 1})], run={})
    show(page, f"jobs/{job}/tasks/t")
    memory = page.get_by_role("figure", name="Memory")
    expect(memory).to_contain_text(re.compile(r"now 1[01]\d MiB"))
    expect(page.get_by_role("figure")).to_have_count(2)
    line = memory.locator("path.over")
    expect(line).not_to_have_attribute("d", line.get_attribute("d"))

    end.touch()
    expect(page.get_by_role("log")).to_contain_text("second")
    expect(card(page, "Tries").locator("tbody .state")).to_have_text(["running", "failed"])
    end.unlink()
    yard.await_counts(job, succeeded=1)
    yard.request("POST", f"/pools/{pool}/resize", body={"targetDedicatedNodes": 0})
    expect(card(page, "Files")).to_contain_text("has been removed")

    card(page, "Tries").get_by_role("link", name="Try 1").click()
    expect(card(page, "Tries").locator(".note")).to_contain_text("code 1")
    page.reload()
    expect(card(page, "Output of try 1").get_by_role("log")).to_contain_text("first")
    expect(memory.locator(".figures")).to_have_text(re.compile(r"^highest sample 1[01]\d MiB"))
    memory.locator(".plot").hover()
    expect(memory.locator("figcaption")).to_have_attribute("data-reading", re.compile(r"\d+ MiB at \d+ s"))
    show(page, f"jobs/{job}/tasks/t?try=9")
    expect(card(page, "Output")).to_contain_text("There is no record of try 9")


def test_files_and_outputs_are_saved_whatever_their_names_and_are_never_shown(page, yard):
    script = f"mkdir -p a/many; echo '{PAGE}' > 'a/{ODD_NAME}'; echo 1,2 > r.csv; cd a/many; touch $(seq 101 160)"
    job = finished_job(yard, [task("t", script)], ["*.csv", "a/*.html"])
    show(page, f"jobs/{job}/tasks/t")
    expect(card(page, "Output files")).to_contain_text("2 files")
    assert saved(page, "Output files", "r.csv") == "1,2\n"
    assert saved(page, "Output files", f"a/{ODD_NAME}") == f"{PAGE}\n"

    files = card(page, "Files")
    files.get_by_role("link", name="a/").click()
    assert saved(page, "Files", ODD_NAME) == f"{PAGE}\n"
    files.get_by_role("link", name="many/").click()
    expect(files.locator("tbody tr")).to_have_count(50)
    files.get_by_role("button", name="Next").click()
    expect(files.locator("tbody button")).to_have_text([str(number) for number in range(151, 161)])
    page.go_back()
    expect(files.locator("tbody tr")).to_have_count(2)
    assert page.evaluate("localStorage.stolen") is None


def test_a_task_that_left_nothing_has_no_files_and_no_chart(page, yard):
    job = finished_job(yard, [task("t", "true")], [])
    show(page, f"jobs/{job}/tasks/t")
    expect(card(page, "Files")).to_contain_text("No files")
    expect(page.get_by_role("region")).to_have_count(3)


def test_a_session_reads_nothing_beside_the_working_directory(yard):
    job = finished_job(yard, [task("t", "touch ../private x.html"), task("u", "touch y")], ["*"])
    base, http = f"api/jobs/{job}/tasks/t", yard.session()
    for route in ("files", "outputs"):
        headers = http.get(f"{base}/{route}/x.html").raise_for_status().headers
        assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    refused = ["files/..%2Fprivate", "files/..%5Cprivate", "files?folder=..", "outputs/..%2Fu%2Fy", "files?rank=x"]
    assert [http.get(f"{base}/{rest}").status_code for rest in refused] == [403, 403, 403, 400, 400]
    http.close()


@pytest.mark.parametrize(("settings", "is_shared"), [({}, False), ({"run": {}}, False), ({"run": {}}, True)])
def test_each_member_of_a_gang_lists_the_directory_that_it_works_in(yard, settings, is_shared):
    gang = {"roles": [{"name": "w", "numTasks": 2}], "sharedDirectory": is_shared}
    job = yard.job(yard.pool(slots=2), [task("t", "touch $RANK", gang=gang | {"framework": "pytorch"})], **settings)
    yard.await_counts(job, succeeded=1)
    http = yard.session()
    listed = [http.get(f"api/jobs/{job}/tasks/t/files?rank={rank}").json()["value"] for rank in (0, 1)]
    names = [[entry["name"] for entry in entries] for entries in listed]
    assert names == ([["0", "1"]] * 2 if is_shared else [["0"], ["1"]])
    assert http.get(f"api/jobs/{job}/tasks/t/files?rank=2").status_code == 400
    http.close()


def test_a_task_that_ended_under_the_last_release_shows_its_output(visitor, tmp_path):
    server = ServerProcess(unpack("version-2", tmp_path))
    with server, Yard(server) as yard, visitor(yard.endpoint) as page:
        written = yard.request("GET", "/jobs/work/tasks/Bad/files/stderr.txt").text
        yard.log_in(page)
        show(page, "jobs/work/tasks/Bad?stream=stderr")
        expect(page.get_by_role("log")).to_contain_text(written.strip())
        page.close()
