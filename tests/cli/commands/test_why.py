"""`batchyard why`."""

import json
import re
import shlex

import pytest

from batchyard.cli.status.explanations import describe
from batchyard.model.replies.explanations import Explanation, Outlook
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_why_names_the_failure_and_the_task_that_waits_for_it(cli, api, unique_id):
    job = unique_id()
    api.request("POST", "/pools", body={"id": job, "targetDedicatedNodes": 1})
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": job}, "usesTaskDependencies": True})
    parent = {"id": "parent", "commandLine": r"""sh -c 'printf "[red]öops\033[2J" >&2; exit 3'"""}
    child = {"id": "child", "commandLine": "true", "dependsOn": {"taskIds": ["parent"]}}
    api.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": [parent, child]})
    wait_for(lambda: api.get(f"/jobs/{job}/taskcounts")["taskCounts"]["failed"])

    cli.environment["PYTHONIOENCODING"] = "ascii"
    report = cli("why", job).stdout.decode()
    assert f"Job {job} is stuck. Tasks: 1 failed, 1 stuck.\nNothing more will run" in report
    assert "Waiting:\n  Task child: " in report
    assert "Failed:\n  Task parent: " in report
    assert "| [red]\\xf6ops\n" in report
    assert f"`batchyard retry {job} parent` runs it again" in cli("why", job, "child").stdout.decode()


@pytest.mark.parametrize("job", ["absent", "..", "a?b#c", "é"])
def test_why_fails_for_a_job_that_does_not_exist(cli, job):
    result = cli("why", job)
    assert (result.returncode, result.stdout) == (1, b"")
    assert "job does not exist" in result.stderr


@pytest.mark.slow
def test_why_tells_never_from_not_yet_counts_the_tasks_and_its_remedy_works(cli, api, unique_id):
    job = unique_id()
    api.request("POST", "/pools", body={"id": job, "targetDedicatedNodes": 0})
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": job}})
    tasks = [{"id": f"t{number}", "commandLine": "sleep 600"} for number in range(5)]
    api.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": tasks})

    report = cli("why", job).stdout.decode()
    assert (
        f"Waiting:\n  Tasks t0 and 4 more: Pool {job} has no nodes. [PoolEmpty]\n    Never, unless you act. " in report
    )
    assert cli(*shlex.split(report.split("`")[1])[1:]).returncode == 0
    wait_for(lambda: api.get(f"/jobs/{job}/taskcounts")["taskCounts"]["running"])

    assert f"[WaitingForSlots]\n  Not yet. Give the pool more nodes: `batchyard resize {job} 2`" in (
        cli("why", job, "t4").stdout.decode()
    )
    answer = json.loads(cli("why", job, "--json").stdout)
    assert (answer["jobId"], answer["stuck"], answer["taskCounts"]["active"]) == (job, False, 4)
    assert [(why["taskId"], why["outlook"], why["count"]) for why in answer["waiting"]] == [("t1", "notYet", 4)]
    assert json.loads(cli("why", job, "t0", "--json").stdout)["outlook"] == "underWay"
    api.request("DELETE", f"/pools/{job}")


@pytest.mark.slow
def test_why_tells_of_a_failed_release_and_its_remedy_shows_the_output(cli, api, unique_id):
    job = unique_id()
    api.request("POST", "/pools", body={"id": job, "targetDedicatedNodes": 1})
    setup = {
        "jobPreparationTask": {"commandLine": "true"},
        "jobReleaseTask": {"commandLine": "sh -c 'echo gone; exit 4'"},
    }
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": job}, **setup})
    api.request("POST", f"/jobs/{job}/tasks", body={"id": "t", "commandLine": "true"})
    wait_for(lambda: api.get(f"/jobs/{job}/taskcounts")["taskCounts"]["succeeded"])
    api.request("POST", f"/jobs/{job}/terminate")
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")

    report = cli("why", job).stdout.decode()
    assert re.search(r"Job release failed on node-\d+: .* code 4", report)
    assert b"gone" in cli(*shlex.split(report.split("`")[1])[1:]).stdout


def test_a_job_that_is_about_to_be_ended_is_told_only_what_to_change():
    remedy = "Read `batchyard logs j`. Correct jobPreparationTask."
    why = Explanation(task_id="t", code="C", message="It waits.", outlook=Outlook.NEVER, remedy=remedy)
    assert describe([why], commands=False) == "Task t: It waits. [C]\n  Correct jobPreparationTask."


def test_the_tasks_that_a_completed_job_left_behind_are_called_not_run(cli, api, unique_id):
    job = unique_id()
    api.request("POST", "/pools", body={"id": job, "targetDedicatedNodes": 0})
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": job}, "usesTaskDependencies": True})
    api.request("POST", f"/jobs/{job}/tasks", body={"id": "parent", "commandLine": "true"})
    child = {"id": "t", "commandLine": "true", "dependsOn": {"taskIds": ["parent"]}}
    api.request("POST", f"/jobs/{job}/tasks", body=child)
    api.request("POST", f"/jobs/{job}/terminate")
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")

    report = cli("why", job).stdout.decode()
    assert "was cancelled. Tasks: 2 not run." in report
    assert "Waiting" not in report
    assert "active" not in report + cli("why", job, "t").stdout.decode()
    assert json.loads(cli("why", job, "--json").stdout)["taskCounts"]["active"] == 2
