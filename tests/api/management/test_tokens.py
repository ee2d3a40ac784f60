import json
import sqlite3
import time
from contextlib import closing
from urllib.parse import quote

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.model import identity, tokens
from batchyard.model.identity import Audience, Grant, Holder
from batchyard.model.times import SECOND
from tests.api.management.test_pools import ACCOUNT
from tests.support.waiting import wait_for

BATCH, STORAGE = "https://batch.core.windows.net/", "https://storage.azure.com"
MANAGEMENT = "https://management.azure.com/.default"
CONTAINERS = "/batchyard/?comp=list"


class Caller:
    """Has a managed identity's credential, and not the key."""

    def __init__(self, api, scope):
        self.api, self.credential = api, tokens.mint(tokens.secret_of(api.server.key), scope)

    def ask(self, resource):
        target = f"{identity.TOKEN_ROUTE}?api-version=2019-08-01&resource={quote(resource)}"
        return self.api.send("GET", target, {"x-identity-header": self.credential})

    def token(self, resource):
        return self.ask(resource).json["access_token"]

    def send(self, token, path, method="GET", body=None):
        content = json.dumps(body).encode() if body else b""
        headers = {"authorization": f"Bearer {token}", "content-length": str(len(content))}
        if path == CONTAINERS:
            return self.api.send(method, path, headers | {"x-ms-version": "2025-01-05"})
        return self.api.send(method, f"{path}?api-version=2025-06-01", headers, content)


@pytest.fixture
def program(api):
    return Caller(api, identity.holder_scope())


@pytest.fixture
def key_of(api):
    def key_of(table, path):
        with closing(sqlite3.connect(f"file:{DataDirectory(api.server.data).database}?mode=ro", uri=True)) as database:
            name = path.rpartition("/")[2].lower()
            return database.execute(f"SELECT key FROM {table} WHERE name = ?", (name,)).fetchone()[0]

    return key_of


@pytest.mark.parametrize(("resource", "own"), [(BATCH, "/pools"), (STORAGE, CONTAINERS), (MANAGEMENT, ACCOUNT)])
def test_a_token_reaches_its_own_audience_and_nothing_else(program, resource, own):
    token = program.token(resource)
    paths = ("/pools", CONTAINERS, ACCOUNT, "/batchyard/v1/storage", "/batchyard/v1/account", identity.TOKEN_ROUTE)
    statuses = {path: program.send(token, path).status for path in (*paths, "/metrics")}

    assert statuses.pop(own) == 200
    assert set(statuses.values()) <= {401, 403}


def test_a_storage_token_runs_no_command(program, job):
    token, task = program.token(STORAGE), {"id": "t", "commandLine": "true"}

    assert program.send(token, f"{job}/tasks", "POST", task).refusal == (403, "Forbidden")
    assert program.send(token, f"{ACCOUNT}/pools/p", "PUT", {"properties": {"startTask": task}}).status == 403
    assert program.send(token, f"/batchyard/v1{job}/tasks/t/terminals", "POST").refusal == (403, "Forbidden")
    assert program.send(program.token(BATCH), f"{job}/tasks", "POST", task).status == 201


def test_the_credential_itself_opens_no_api(program):
    for path in ("/pools", CONTAINERS, ACCOUNT):
        assert program.send(program.credential, path).status in (401, 403)


@pytest.mark.parametrize("resource", ["https://vault.azure.net", "https://other.blob.core.windows.net"])
def test_other_audiences_are_refused_by_name(program, resource):
    reply = program.ask(resource)

    assert reply.refusal == (400, "InvalidQueryParameterValue")
    assert f"no token for {resource}" in reply.json["message"]["value"]


@pytest.mark.parametrize("scope", [tokens.STORAGE_SCOPE, tokens.METRICS_SCOPE, tokens.job_scope(1)])
def test_no_other_token_is_traded_for_one(api, scope):
    assert Caller(api, scope).ask(BATCH).refusal == (403, "Forbidden")


def test_a_token_lasts_an_hour(program):
    before, reply, after = int(time.time()), program.ask(BATCH).json, time.time()

    assert before <= int(reply["expires_on"]) - 3600 <= after
    assert identity.read(reply["access_token"].partition(".")[0]).expires == int(reply["expires_on"]) * SECOND


@pytest.mark.parametrize(("audience", "path"), [*zip(Audience, ("/pools", CONTAINERS, ACCOUNT), strict=True)])
def test_an_expired_token_is_refused_and_cannot_be_stretched(api, program, audience, path):
    expired = Caller(api, Grant(audience, Holder(), 1000 * SECOND).scope).credential

    assert b"expired" in program.send(expired, path).content
    assert b"did not issue" in program.send(expired.replace("-1000.", "-9999999999."), path).content


def test_a_job_gets_storage_and_may_only_read_itself(api, job, finished, key_of):
    task = Caller(api, identity.holder_scope(key_of("jobs", job)))
    token = task.token(BATCH)

    assert task.send(task.token(STORAGE), CONTAINERS).status == 200
    assert task.send(token, f"{job}/tasks").status == 200
    assert task.send(token, f"{job}/tasks", "POST", {"id": "t", "commandLine": "true"}).refusal == (403, "Forbidden")
    for path in (finished.job, "/jobs", "/pools"):
        assert task.send(token, path).refusal == (403, "Forbidden")
    assert task.ask(MANAGEMENT).refusal == (403, "Forbidden")


def test_a_jobs_identity_and_tokens_end_with_it(api, job, key_of):
    task = Caller(api, identity.holder_scope(key_of("jobs", job)))
    token = task.token(STORAGE)
    api.request("POST", f"{job}/terminate")
    api.wait_until(job, "completed")

    assert task.ask(STORAGE).refusal == (403, "AuthenticationFailed")
    assert b"ended with its job" in task.send(token, CONTAINERS).content


def test_a_start_task_gets_only_storage_and_only_while_its_pool_exists(api, unique_id, key_of):
    pool = api.create("/pools", id=unique_id())
    task = Caller(api, identity.holder_scope(pool_key=key_of("pools", pool)))

    assert [task.ask(resource).status for resource in (STORAGE, BATCH, MANAGEMENT)] == [200, 403, 403]
    api.request("DELETE", pool)
    wait_for(lambda: api.get(pool).status == 404)
    assert task.ask(STORAGE).refusal == (403, "AuthenticationFailed")


def test_a_token_of_entras_is_refused_and_never_repeated_logged_or_stored(api, program):
    marker = b"bWFkZS11cC1mb3ItdGhpcy10ZXN0"
    token = f"eyJhbGciOiJSUzI1NiJ9.{marker.decode()}.c2ln"
    replies = [program.send(token, path) for path in ("/pools", CONTAINERS, ACCOUNT, identity.TOKEN_ROUTE)]
    files = [api.server.log, *(path for path in api.server.data.iterdir() if path.is_file())]

    assert all(reply.status in (401, 403) and b"Entra" in reply.content for reply in replies)
    assert not any(marker in reply.content + bytes(reply.headers) for reply in replies)
    assert [path for path in files if marker in path.read_bytes()] == []
