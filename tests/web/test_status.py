"""The pages and the command line give one account of a job, and a dialog says what its action will do."""

import os
import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.waiting import wait_for
from tests.web.yard import Yard, card, show, task

ENDS = {"onAllTasksComplete": "terminatejob"}


def raises(task_id, exception):
    return task(task_id, f'{sys.executable} -IS -c "raise {exception}"')


def step(script):
    return {"commandLine": task("", script)["commandLine"]}


def why(server, job):
    command = [sys.executable, "-m", "batchyard", "why", job]
    return subprocess.Popen(command, env=os.environ | server.environment, stdout=subprocess.PIPE, text=True)


def await_result(yard, job, result):
    wait_for(lambda: yard.get(f"/jobs/{job}", {"$select": "status"})["status"]["result"] == result)


def test_a_job_in_each_state_reads_the_same_on_its_page_in_the_list_and_in_the_command(page, yard, server):
    pool = yard.pool(nodes=2, slots=4)
    full = yard.pool()
    limit = {"constraints": {"maxWallClockTime": "PT1S"}}
    steps = {"jobPreparationTask": step("true"), "jobReleaseTask": step("echo no scratch >&2; exit 3")}
    running, cancelled = yard.job(full, [task("a")]), yard.job(pool, [task("a"), task("b")])
    disabled, released = yard.job("none", [task("a")]), yard.job(pool, [task("a", "true")], **steps, **ENDS)
    yard.await_counts(running, running=1)
    yard.await_counts(cancelled, running=2)
    yard.add(cancelled, [task("wide", requiredSlots=5)])
    yard.request("POST", f"/jobs/{cancelled}/terminate", body={"terminateReason": "Cancelled"})
    yard.request("POST", f"/jobs/{disabled}/disable", body={"disableTasks": "wait"})
    wanted = {
        running: ("running", "busy", "1 running"),
        yard.job(full, [task("a")]): ("waiting", "quiet", "1 waiting"),
        yard.job("none", [task("a"), task("b")]): ("stuck", "bad", "2 stuck"),
        disabled: ("disabled", "wary", "1 waiting"),
        cancelled: ("cancelled", "wary", "2 cancelled, 1 not run"),
        yard.job(pool, [task("a", "true")], **ENDS): ("succeeded", "good", "1 succeeded"),
        yard.job(pool, [task("a", "false"), task("b", "true")], **ENDS): ("failed", "bad", "1 succeeded, 1 failed"),
        yard.job(pool, [task("a", **limit)], **ENDS): ("timed out", "bad", "1 timed out"),
        released: ("failed", "bad", "1 succeeded"),
    }
    for job, (words, tone, tasks) in wanted.items():
        await_result(yard, job, words.replace(" out", "Out"))
        with why(server, job) as command:
            show(page, f"jobs/{job}")
            expect(page.get_by_role("heading", level=1)).to_have_text(job)
            expect(page.locator(f".heading .state.{tone}")).to_have_text(words)
            expect(card(page, "Summary").get_by_role("img")).to_have_attribute("aria-label", tasks)
            assert re.match(f"Job {job} (is |was )?{words}. Tasks: {tasks}.\n", command.stdout.read())

    expect(card(page, "Summary")).to_contain_text("Release failed on 1 node.")
    expect(card(page, "Why release failed")).to_contain_text("no scratch")
    show(page, "jobs")
    for job, (words, tone, _) in wanted.items():
        expect(page.get_by_role("row").filter(has_text=job).locator(f".state.{tone}")).to_have_text(words)


def test_the_tasks_that_a_retry_leaves_out_are_counted_and_found_as_not_run(page, yard):
    job = yard.job(yard.pool(), [task(name) for name in "abcd"])
    yard.request("POST", f"/jobs/{job}/terminate")
    await_result(yard, job, "cancelled")
    yard.request("POST", f"/batchyard/v1/jobs/{job}/retry", body={"taskIds": ["a", "d"]})
    show(page, f"jobs/{job}")
    tally, tasks = "1 running, 1 waiting, 2 not run", card(page, "Tasks")
    expect(card(page, "Summary").get_by_role("img")).to_have_attribute("aria-label", tally)
    for words, names in [("waiting", ["d"]), ("not run", ["b", "c"])]:
        tasks.get_by_role("button", name=f"{words} {len(names)}").click()
        expect(tasks.locator("a.name")).to_have_text(names)
        expect(tasks.locator("tbody .state")).to_have_text([words] * len(names))


def test_a_machine_whose_nodes_are_all_drained_reads_the_same_on_the_page_and_in_the_command(visitor, own_server):
    with Yard(own_server) as yard, visitor(yard.endpoint) as page:
        pool = yard.pool()
        job = yard.job(pool, [task("t")])
        yard.await_counts(job, running=1)
        node = yard.get(f"/jobs/{job}/tasks/t")["nodeInfo"]["nodeId"]
        patiently = {"nodeDisableSchedulingOption": "taskcompletion"}
        yard.request("POST", f"/batchyard/v1/pools/{pool}/nodes/{node}/drain", body=patiently)
        yard.log_in(page)
        expect(page.locator(".machine .state")).to_have_text("draining")
        command = [sys.executable, "-m", "batchyard", "machines"]
        assert " draining " in subprocess.check_output(command, env=os.environ | own_server.environment, text=True)


def test_two_exceptions_are_two_causes(page, yard):
    values = [raises(f"a{n}", f"ValueError('bad rate 0.{n}')") for n in range(3)]
    keys = [raises(f"b{n}", "KeyError('batch')") for n in range(3)]
    job = yard.job(yard.pool(slots=6), values + keys)
    yard.await_counts(job, failed=6)
    show(page, f"jobs/{job}")
    notes = card(page, "Why tasks did not succeed").locator(".note")
    expect(notes.locator("strong")).to_have_text(["ValueError: bad rate 0.0", "KeyError: 'batch'"])
    expect(notes.nth(0).locator(".names a")).to_have_text(["a0", "a1", "a2"])
    expect(notes.nth(1).locator(".names a")).to_have_text(["b0", "b1", "b2"])


def test_a_failed_preparation_shows_its_error_and_leads_to_its_output(page, yard):
    preparation = step("echo fetching; echo 'no such package' >&2; exit 100")
    job = yard.job(yard.pool(), [task("a")], jobPreparationTask=preparation)
    show(page, f"jobs/{job}")
    expect(page.locator(".heading .state")).to_have_text("stuck")
    failure = card(page, "Why preparation failed")
    expect(failure.locator("pre")).to_have_text("no such package")
    failure.get_by_role("link", name="Read the output").click()
    expect(page.locator(".heading .state")).to_have_text("failed")
    expect(page.get_by_role("log")).to_contain_text("no such package")
    page.get_by_role("button", name="stdout").click()
    expect(card(page, "Output")).to_contain_text("fetching")


def test_a_dialog_says_what_it_would_stop_and_start_and_keeps_that_true(page, yard):
    steps = {"jobPreparationTask": step("true"), "jobReleaseTask": step("true")}
    job = yard.job(yard.pool(slots=2), [task("a", "false"), task("b"), task("c"), task("d")], **steps)
    yard.await_counts(job, failed=1, running=2)
    show(page, f"jobs/{job}")
    page.get_by_role("button", name="Cancel job").click()
    dialog = page.get_by_role("dialog")
    said = ["2 running tasks will be stopped.", "1 waiting task will not run.", "The release task will run on 1 node."]
    expect(dialog.get_by_role("listitem")).to_have_text(said)
    yard.add(job, [task("e")])
    expect(dialog).to_contain_text("2 waiting tasks will not run.")
    dialog.get_by_role("button", name="Cancel job").click()
    expect(page.locator(".heading .state")).to_have_text("cancelled")

    page.get_by_role("button", name="Retry job").click()
    expect(dialog.get_by_role("heading")).to_have_text(f"Retry 5 tasks of {job}?")
    expect(dialog).to_contain_text("3 tasks will run again: 1 failed, 2 cancelled.")
    expect(dialog).to_contain_text("2 tasks that did not run will be queued.")
    yard.request("DELETE", f"/jobs/{job}/tasks/a")
    assert yard.request("POST", f"/batchyard/v1/jobs/{job}/retry", body={}).json() == {"retried": 4}
    expect(dialog).to_contain_text("can no longer be done")
    expect(dialog.get_by_role("button")).to_have_text(["Go back"])
