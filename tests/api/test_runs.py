"""Jobs with `run` settings, as any client may make them."""

import pytest

from tests.api.raw import Api
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

OWN = "/batchyard/v1"
ON_DEFAULT = {"poolInfo": {"poolId": "default"}}
SECRET = "hush-5f1c07e2"


@pytest.fixture
def api(tmp_path):
    with ServerProcess(tmp_path / "data") as server:
        yield Api(server)


def holders(api, text):
    def holds(path):
        try:
            return text.encode() in path.read_bytes()
        except OSError:
            return False

    try:
        return [path for path in (api.server.log, *api.server.data.rglob("*")) if path.is_file() and holds(path)]
    except FileNotFoundError:
        return holders(api, text)


@pytest.mark.slow
def test_each_try_is_listed_with_its_result_cause_and_usage(api):
    job = api.create("/jobs", id="job", run={}, **ON_DEFAULT)
    command = "sh -c 'test -e seen || { touch seen; echo first >&2; kill -SEGV $$; }'"
    task = api.create(f"{job}/tasks", id="a", commandLine=command, constraints={"maxTaskRetryCount": 1})
    api.wait_until(task, "completed")

    first, second = api.read(f"{OWN}{task}/tries")["value"]
    assert [(each["number"], each["result"]) for each in (first, second)] == [(1, "failed"), (2, "succeeded")]
    assert "SIGSEGV" in first["failureInfo"]["message"]
    assert first["stderrTail"] == "first\n"
    assert first["startTime"] <= first["endTime"] <= second["startTime"]
    assert first["nodeId"] == second["nodeId"]
    assert "wallClockTime" in second["usage"]


@pytest.mark.slow
def test_kill_cuts_the_grace_short(api, tmp_path):
    job = api.create("/jobs", id="job", run={"gracePeriod": "PT1H"}, **ON_DEFAULT)
    script = f'trap "touch {tmp_path}/warned" TERM; touch {tmp_path}/ready; while :; do sleep 0.1; done'
    task = api.create(f"{job}/tasks", id="a", commandLine=f"sh -c '{script}'")
    wait_for((tmp_path / "ready").exists)
    api.request("POST", f"{job}/terminate")
    wait_for((tmp_path / "warned").exists)
    assert api.read(task)["state"] == "running"

    assert api.request("POST", f"{OWN}{job}/kill").status == 204
    assert api.wait_until(task, "completed")["executionInfo"]["exitCode"] == 137


@pytest.mark.slow
def test_a_deleted_job_leaves_no_secret_log_output_or_directory_on_disk(api):
    secrets = {"variables": [{"name": "TOKEN", "value": SECRET}]}
    job = api.create("/jobs", id="job", run={"outputs": ["out"]}, secrets=secrets, **ON_DEFAULT)
    # The words are joined by the task, so that only what it wrote holds them.
    script = 'test -n "$TOKEN" && printf %s%s log ged && printf %s%s sto red > out && printf %s%s sp are > rest'
    task = api.create(f"{job}/tasks", id="a", commandLine=f"sh -c '{script}'")
    assert api.wait_until(task, "completed")["executionInfo"]["result"] == "success"
    assert SECRET not in str([api.read(path) for path in (job, task, "/jobs", f"{OWN}{task}/why")])
    assert {path.name for path in holders(api, SECRET)} <= {"batchyard.db", "batchyard.db-wal"}
    assert all(holders(api, text) for text in (SECRET, "logged", "stored", "spare"))

    assert api.request("DELETE", job).refusal == (409, "OutputsNotFetched")
    assert api.request("DELETE", job, query={"force": "true"}).status == 202
    wait_for(lambda: not any(holders(api, text) for text in (SECRET, "logged", "stored", "spare")))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"run": {"cwd": "relative"}}, "run.cwd"),
        ({"run": {"cwd": "/somewhere"}}, "run.submitter"),
        ({"run": {"outputs": ["/etc/*"]}}, "run.outputs[0]"),
        ({"run": {"gracePeriod": "P2D"}}, "run.gracePeriod"),
        ({"secrets": {"inherited": [{"name": "A", "value": SECRET}]}}, "run.submitter"),
        ({"secrets": {"notifyUrl": f"ftp://{SECRET}"}}, "secrets.notifyUrl"),
        ({"secrets": {"notifyUrl": f"http://localhost/{SECRET * 999}"}}, "secrets.notifyUrl"),
        ({"secrets": {"variables": [{"name": "A", "value": f"{SECRET}\0"}]}}, "secrets.variables[0].value"),
        ({"secrets": {"variables": [{"name": "A", "value": [SECRET]}]}}, "secrets.variables[0].value"),
        ({"secrets": {"variables": SECRET}}, "secrets.variables"),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_no_secret_is_quoted(server, settings, named):
    reply = Api(server).request("POST", "/jobs", {"id": "refused", **ON_DEFAULT, **settings})
    assert reply.status == 400
    assert named in reply.content.decode()
    assert SECRET not in reply.content.decode()
