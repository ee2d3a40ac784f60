"""Who may reach a terminal."""

import pytest

from batchyard.model import tokens
from tests.fuzz.caller import Caller
from tests.support.waiting import wait_for

OPENING = {"id": "theirs", "command": ["touch", "entered"]}


@pytest.fixture
def task(api, unique_id):
    """It runs, and has written down its job's token."""
    name = unique_id()
    pool = api.create("/pools", id=name, targetDedicatedNodes=1)
    job = api.create("/jobs", id=name, poolInfo={"poolId": name})
    command = "sh -c 'echo $AZ_BATCH_AUTHENTICATION_TOKEN; exec sleep 600'"
    task = api.create(f"{job}/tasks", id="t", commandLine=command, authenticationTokenSettings={"access": ["job"]})
    api.wait_until(task, "running")
    wait_for(lambda: api.get(f"{task}/files/stdout.txt").content.endswith(b"\n"))
    yield task
    api.request("DELETE", job)
    api.request("DELETE", pool)


def test_only_the_accounts_key_reaches_a_terminal(api, task, unique_id):
    caller, mine = Caller(api.server), unique_id()
    caller.log_in()
    caller.ok("POST", f"/batchyard/v1{task}/terminals", {"id": mine, "command": ["cat"]})
    terminal = f"/machines/local/terminals/{mine}"
    requests = [("POST", f"{task}/terminals", OPENING), *((verb, terminal, None) for verb in ("GET", "POST", "DELETE"))]

    secret = tokens.secret_of(api.server.key)
    of_job = api.get(f"{task}/files/stdout.txt").content.decode().strip()
    assert caller.send("GET", task, headers={"authorization": f"Bearer {of_job}"}).status == 200
    assert caller.send("GET", f"/ui/api{task}").status == 200
    for method, path, body in requests:
        for token in (of_job, tokens.mint(secret, tokens.STORAGE_SCOPE), tokens.mint(secret, tokens.METRICS_SCOPE)):
            reply = caller.send(method, f"/batchyard/v1{path}", body, headers={"authorization": f"Bearer {token}"})
            assert (reply.status, reply.json["code"]) == (403, "Forbidden")
        assert caller.send(method, f"/batchyard/v1{path}", body, headers={"authorization": None}).status in (400, 403)
        assert caller.send(method, f"/ui/api{path}", body).json["code"] == "InvalidUri"
    assert api.get(f"{task}/files/wd/entered").status == 404
    assert caller.ok("POST", f"/batchyard/v1{terminal}", {"data": "aGk="}).json == {"taken": 2}
