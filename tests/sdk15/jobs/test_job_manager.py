import shlex
import sys

import pytest
from azure.batch import models

from tests.api.raw import VERSION, Api
from tests.sdk15.builders import manager, preparation, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

ADD_TWO_TASKS = f"""
import http.client, json, os, urllib.parse
server = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["AZ_BATCH_ACCOUNT_URL"]).netloc)
server.request(
    "POST",
    "/jobs/%s/addtaskcollection?api-version={VERSION}" % os.environ["AZ_BATCH_JOB_ID"],
    json.dumps({{"value": [{{"id": name, "commandLine": "echo " + name}} for name in "ab"]}}),
    {{"Authorization": "Bearer " + os.environ["AZ_BATCH_AUTHENTICATION_TOKEN"]}},
)
assert server.getresponse().status == 200
"""


@pytest.fixture
def holder(server, scene, journal):
    """A job, and a way to send requests with the token that its manager was given."""
    job = scene.job(
        job_manager_task=manager(journal.note("$AZ_BATCH_AUTHENTICATION_TOKEN"), kill_job_on_completion=False)
    )
    (token,) = journal.wait(1)

    def send(method, path, token=token):
        return Api(server).send(method, f"{path}?api-version={VERSION}", {"authorization": f"Bearer {token}"})

    return job, token, send


def test_a_manager_reads_back_with_batchs_defaults_and_its_jobs_retries(scene):
    job = scene.job(job_manager_task=manager(), constraints=models.BatchJobConstraints(max_task_retry_count=2))

    read = job.read().job_manager_task

    assert (read.kill_job_on_completion, read.run_exclusive, read.allow_low_priority_node) == (True, True, True)
    assert (read.required_slots, read.constraints.max_task_retry_count) == (1, 2)


def test_a_manager_runs_after_preparation_and_before_the_other_tasks(scene, journal):
    pool = scene.pool(nodes=0)
    job = scene.job(
        pool,
        job_preparation_task=preparation(journal.note("preparation")),
        job_manager_task=manager(journal.note("manager"), kill_job_on_completion=False),
    )
    job.add(task("a", journal.note("task")))

    pool.resize(1).result()

    job.wait_completed(2)
    assert (journal.lines, job.read().state) == (["preparation", "manager", "task"], "active")


@pytest.mark.parametrize(("exclusive", "state"), [(True, "active"), (False, "running")])
def test_an_exclusive_manager_has_its_node_to_itself(scene, gate, exclusive, state):
    settings = {"run_exclusive": exclusive, "kill_job_on_completion": False}
    job = scene.job(scene.pool(slots=2), job_manager_task=manager(gate.hold, **settings))
    gate.reached()

    job.add(task("other", gate.hold))

    assert job.task("other").state == state
    gate.open()
    job.wait_completed(2)


@pytest.mark.parametrize("status", [0, 1])
def test_the_end_of_a_manager_ends_its_job_and_kills_the_tasks(scene, gate, second_gate, status):
    job = scene.job(scene.pool(nodes=2), job_manager_task=manager(f"{gate.hold}; exit {status}"))
    job.add(task("other", second_gate.hold))
    (pid,) = second_gate.reached()

    gate.open()

    assert job.wait("completed").execution_info.termination_reason == "JMComplete"
    assert (job.finished("manager").exit_code, job.finished("other").result) == (status, "failure")
    assert not is_alive(pid)


def test_a_manager_can_insist_on_a_dedicated_node(scene):
    pool = scene.pool(nodes=0, target_low_priority_nodes=1)
    job = scene.job(pool, job_manager_task=manager("echo $AZ_BATCH_NODE_IS_DEDICATED", allow_low_priority_node=False))
    assert job.task("manager").state == "active"

    pool.resize(1).result()

    job.wait("completed")
    assert job.file("manager") == "true\n"


def test_the_manager_of_a_schedules_job_adds_tasks_with_its_token(scene):
    script = shlex.join([sys.executable, "-c", ADD_TWO_TASKS])
    settings = {
        "job_manager_task": manager(script, kill_job_on_completion=False),
        "all_tasks_complete_mode": "terminatejob",
    }
    job = scene.schedule(**settings).job(1)

    assert job.wait("completed").execution_info.termination_reason == "AllTasksComplete"

    assert (job.counts().succeeded, job.file("a"), job.file("b")) == (3, "a\n", "b\n")


def test_a_token_reaches_its_own_job_and_nothing_else(scene, holder):
    job, _, send = holder
    other = scene.job(scene.pool(nodes=0))

    assert [send("GET", f"/jobs/{job.id.upper()}{path}").status for path in ("", "/tasks")] == [200, 200]
    for path in (f"/jobs/{other.id}", "/jobs/none", "/jobs", "/pools", "/jobschedules", "/batchyard/v1/storage"):
        assert send("GET", path).refusal == (403, "Forbidden"), path
    assert send("DELETE", f"/jobs/{other.id}").refusal == (403, "Forbidden")
    assert other.read().state == "active"


def test_an_altered_token_is_refused(holder):
    job, token, send = holder

    for altered in (token[:-1], f"storage.{token.partition('.')[2]}", ""):
        assert send("GET", f"/jobs/{job.id}", altered).refusal == (403, "AuthenticationFailed")


def test_a_token_ends_with_its_job_and_does_not_pass_to_the_next_of_that_id(scene, holder):
    job, _, send = holder

    assert send("POST", f"/jobs/{job.id}/terminate").status == 202
    wait_for(lambda: job.read().state == "completed")
    assert send("GET", f"/jobs/{job.id}").refusal == (403, "AuthenticationFailed")

    job.delete().result()
    scene.job(scene.pool(nodes=0), id=job.id)
    assert send("GET", f"/jobs/{job.id}").refusal == (403, "Forbidden")
