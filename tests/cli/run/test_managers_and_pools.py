"""`batchyard run` with job managers, auto pools, formulas and the account's storage."""

import shlex
import signal
import sys

import pytest

from tests.support.waiting import wait_for

# Adds a task, and waits for it or not.
MANAGER = """
import os, sys, time, httpx
variables = os.environ
tasks = f"{variables['AZ_BATCH_ACCOUNT_URL']}jobs/{variables['AZ_BATCH_JOB_ID']}/tasks"
token = {"Authorization": f"Bearer {variables['AZ_BATCH_AUTHENTICATION_TOKEN']}"}
api = httpx.Client(headers=token, params={"api-version": "2025-06-01"}, trust_env=False)
api.post(tasks, json={"id": "child", "commandLine": sys.argv[1]}).raise_for_status()
while sys.argv[2] == "wait" and api.get(f"{tasks}/child").json()["state"] != "completed":
    time.sleep(0.02)
print("managed")
"""


def manager(child, then, **settings):
    line = shlex.join([sys.executable, "-c", MANAGER, child, then])
    return {"jobManagerTask": {"id": "boss", "commandLine": line, **settings}}


@pytest.mark.slow
def test_a_job_manager_needs_no_tasks_and_those_that_it_adds_are_followed(cli):
    result = cli.run_job(job=manager("echo born", "wait"))
    assert sorted(result.stdout.splitlines()) == [b"[boss] managed", b"[child] born"]
    assert result.returncode == 0
    assert result.stderr.endswith("2 of 2 tasks succeeded.\n")


@pytest.mark.slow
def test_a_task_that_outlives_its_manager_counts(cli):
    result = cli.run_job(job=manager("sh -c 'exit 4'", "leave", killJobOnCompletion=False))
    assert result.returncode == 1
    assert "Task child failed: exit code 4" in result.stderr


@pytest.mark.slow
def test_a_manager_that_cuts_its_tasks_short_is_pointed_out(cli):
    result = cli.run_job(pool={"targetDedicatedNodes": 1}, job=manager("sleep 100", "leave"))
    assert result.returncode == 1
    assert "has the pool's only node to itself" in result.stderr
    assert "set killJobOnCompletion to false" in result.stderr


@pytest.mark.parametrize("keep", [False, True])
def test_an_auto_pool_s_last_output_is_shown_and_keep_alive_keeps_the_pool(cli, api, unique_id, keep):
    name = unique_id()
    job = {"id": name, "poolInfo": {"autoPoolSpecification": {"keepAlive": keep}}}
    result = cli.run_job(job=job, tasks=[{"commandLine": "echo last words"}])
    assert (result.returncode, result.stdout) == (0, b"last words\n")
    pool = api.get(f"/jobs/{name}")["executionInfo"]["poolId"]
    wait_for(lambda: (pool in [each["id"] for each in api.items("/pools", {"$filter": "state eq 'active'"})]) == keep)


def test_an_auto_pool_that_cannot_be_made_says_why(cli):
    pool = {"applicationPackageReferences": [{"applicationId": "absent"}]}
    result = cli.run_job(job={"poolInfo": {"autoPoolSpecification": {"pool": pool}}}, tasks=[{"commandLine": "true"}])
    assert result.returncode == 1
    assert "The auto pool could not be made" in result.stderr


def test_a_formula_grows_the_pool_for_the_tasks(cli):
    pool = {"autoScaleFormula": "$TargetDedicatedNodes = min($PendingTasks, 1);"}
    result = cli.run_job(pool=pool, tasks=[{"commandLine": "echo scaled"}])
    assert (result.returncode, result.stdout) == (0, b"scaled\n")


@pytest.mark.slow
def test_a_formula_that_adds_no_node_is_shown_while_the_run_waits(cli):
    process = cli.start_job(pool={"autoScaleFormula": "$TargetDedicatedNodes = 0;"}, tasks=[{"commandLine": "true"}])
    wait_for(lambda: b"autoscale formula last gave $TargetDedicatedNodes=0" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    assert cli.finish(process).returncode == 130


def handing_over(container):
    output = {
        "filePattern": "note",
        "destination": {"container": {"containerUrl": f"batchyard://{container}"}},
        "uploadOptions": {"uploadCondition": "taskSuccess"},
    }
    inputs = [{"autoStorageContainerName": container}]
    return [
        {"id": "write", "commandLine": "sh -c 'echo handed over > note'", "outputFiles": [output]},
        {"id": "read", "commandLine": "cat note", "resourceFiles": inputs, "dependsOn": {"taskIds": ["write"]}},
    ]


@pytest.mark.slow
def test_output_files_go_through_the_account_s_storage_and_stay_there(alone):
    result = alone.run_job(tasks=handing_over("notes"))
    assert (result.returncode, result.stdout) == (0, b"[read] handed over\n")
    assert alone("storage", "get", "notes/note", "-").stdout == b"handed over\n"
