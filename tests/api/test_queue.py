"""Submissions, the listing of the queue and a task's own token."""

import socket
import subprocess
import sys
import time

import pytest
import trustme

from batchyard.client import light, submitter
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError, UnreachableError
from batchyard.client.http import Client
from batchyard.model import tokens
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

OWN = light.OWN_ROUTES


@pytest.fixture
def client(server):
    with Client(Credentials(server.endpoint, server.account, server.key)) as client:
        yield client


@pytest.fixture
def submit(client):
    """By default to a pool that does not exist, so that the tasks wait."""
    made = []

    def submit(*task_ids, command="true", pool="absent", **job):
        body = {"job": {"poolInfo": {"poolId": pool}, **job}, "task": {"commandLine": command}, "taskIds": task_ids}
        made.append(client.call("POST", f"{OWN}/submissions", body=body)["id"])
        return made[-1]

    yield submit
    for job_id in made:
        client.call("DELETE", f"/jobs/{job_id}", {"force": "true"})


def listed(client, **query):
    return list(client.items(f"{OWN}/queue", query))


def ids(client, **query):
    return [job["id"] for job in listed(client, **query)]


def test_a_job_is_found_by_the_number_of_any_of_its_tasks(client, submit):
    first = int(submit("9", "10", "2"))
    (job,) = listed(client, ids=str(first + 2))
    assert [(task["id"], task["number"] - first) for task in job["tasks"]] == [("9", 0), ("10", 1), ("2", 2)]
    assert ids(client, ids=f"{first + 3},nobody,²,{'9' * 30}") == []


def test_a_finished_job_is_listed_only_by_id_or_by_time(client, submit, unique_id):
    name, start = unique_id("é +&"), time.time()
    ended, waiting = submit("0", displayName=name), submit("0", displayName=name)
    client.call("POST", f"/jobs/{ended}/terminate")
    assert ids(client, name=name) == ids(client, name=name, since=str(time.time() + 60)) == [waiting]
    assert ids(client, name=name, since=str(start - 60)) == ids(client, ids=f"{waiting},{ended}") == [ended, waiting]
    assert ids(client, name=name, until=str(start - 60)) == ids(client, name=name, pools="other") == []
    assert ids(client, name=name, owners="nobody") == []


def test_a_dependency_that_cannot_be_met_is_marked(client, submit):
    first = submit("a", "b")
    after = [{"jobId": first, "taskId": task} for task in "ab"]
    second = submit("0", run={"after": after})
    client.call("POST", f"/jobs/{first}/tasks/a/terminate", {"wait": "false"})
    earlier, later = listed(client, ids=f"{first},{second}")
    assert [task["result"] for task in earlier["tasks"]] == ["cancelled", None]
    assert [each["isImpossible"] for each in later["awaits"]] == [True, False]


@pytest.mark.slow
def test_a_long_listing_comes_in_pages(client, submit, unique_id):
    name = unique_id()
    jobs = [submit(*map(str, range(5000)), displayName=name), submit("0", displayName=name)]
    assert len(client.get(f"{OWN}/queue", {"name": name})["value"]) == 1
    assert ids(client, name=name) == jobs


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"taskIds": []}, "at least one"),
        ({"taskIds": ["a", "A"]}, "none twice"),
        ({"task": {"id": "t", "commandLine": "true"}}, "give it in taskIds"),
        ({"job": {"id": "mine", "poolInfo": {"poolId": "p"}}}, "the server chooses"),
        ({"task": {"commandLine": "\udcff"}}, "utf-8"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(client, change, cause):
    body = {"job": {"poolInfo": {"poolId": "p"}}, "task": {"commandLine": "true"}} | change
    with pytest.raises(RefusedError, match=f"(?i){cause}"):
        client.call("POST", f"{OWN}/submissions", body=body)


@pytest.mark.slow
def test_a_task_manages_jobs_with_its_token_until_its_job_ends(client, submit, tmp_path, monkeypatch):
    run = {"cwd": str(tmp_path), "submitter": submitter.check_plainly(client, tmp_path).submitter, "actsAsOwner": True}
    job = submit("0", command="sh -c 'env -0 > new; mv new env; exec sleep 600'", pool="default", run=run)
    wait_for((tmp_path / "env").exists)
    variables = dict(pair.split("=", 1) for pair in (tmp_path / "env").read_text().split("\0") if pair)
    for name in ("BATCHYARD_TASK_TOKEN", "BATCHYARD_TASK_AUTHORITY", "AZ_BATCH_ACCOUNT_URL"):
        monkeypatch.setenv(name, variables[name])
    other = submit("0")
    with light.connect() as task:
        (shown,) = listed(task, ids=job)[0]["tasks"]
        assert shown["hosts"] == [socket.gethostname()] == [variables["BATCHYARD_HOSTS"]]
        task.request("POST", f"/jobs/{other}/terminate")
        for method, path in [("POST", f"{OWN}/users"), ("POST", f"{OWN}/dashboard/tickets"), ("POST", "/pools")]:
            with pytest.raises(RefusedError, match="only manages jobs"):
                task.call(method, path, body={})
        task.call("POST", f"/jobs/{job}/terminate")
        wait_for(lambda: listed(client, ids=job)[0]["state"] == "completed")
        with pytest.raises(RefusedError, match="expired"):
            listed(task)
        assert listed(client, ids=job)[0]["tasks"][0]["result"] == "cancelled"
        client.call("POST", f"{OWN}/jobs/{job}/tasks/0/requeue")
        with pytest.raises(RefusedError, match="expired"):
            listed(task)
    scope = variables["BATCHYARD_TASK_TOKEN"].partition(".")[0]
    from_key = client.credentials._replace(token=tokens.mint(tokens.secret_of(client.credentials.key), scope))
    with Client(from_key) as other, pytest.raises(RefusedError, match="did not issue"):
        listed(other)


def test_the_client_imports_only_the_standard_library():
    script = """if True:
        import sys
        before = set(sys.modules)
        import batchyard.client.light, batchyard.client.submitter
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["batchyard"]


@pytest.mark.slow
def test_the_client_trusts_a_server_by_its_certificate_and_outlasts_its_restart(tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("batch.example").private_key_and_cert_chain_pem.write_to_path(pem)
    with ServerProcess(tmp_path / "data", "--tls-cert", pem, "--tls-key", pem) as server:
        with light.connect(server.data, start=False) as client:
            me = submitter.check_plainly(client, tmp_path).submitter
            script = "from batchyard.client.light import *; connect().get(OWN_ROUTES + '/queue')"
            job = {
                "poolInfo": {"poolId": "default"},
                "run": {"cwd": str(tmp_path), "submitter": me, "actsAsOwner": True},
            }
            body = {"job": job, "task": {"commandLine": f'{sys.executable} -c "{script}"'}}
            job_id = client.call("POST", f"{OWN}/submissions", body=body)["id"]
            wait_for(lambda: not listed(client))
            server.stop()
            server.start()
            assert listed(client, ids=job_id)[0]["tasks"][0]["result"] == "succeeded"
        authority.issue_cert("batch.example").cert_chain_pems[0].write_to_path(pem)
        with pytest.raises(UnreachableError, match="is not trusted"):
            light.connect(server.data, start=False)
