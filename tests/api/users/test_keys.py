"""A user's key, from the reply that makes it to its revocation."""

import socket
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.model import tokens
from batchyard.model.sharedkey import signature
from batchyard.server.backup import back_up
from tests.api.users.asking import USERS, ask, client_of, name_of, refusal
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


def rotate(team, user):
    return team.with_key(ask(team, "POST", f"{USERS}/{user.user}/rotate")["key"], user.user)


def remove(team, user):
    ask(team, "DELETE", f"{USERS}/{user.user}", force="true")


def add_job(user, job):
    ask(user, "POST", "/jobs", {"id": job, "poolInfo": {"poolId": "nowhere"}})
    return job


def log_in(user, ticket=None):
    """A client with what a logged-in page sends."""
    http = httpx.Client(base_url=f"{user.endpoint}/ui/", headers={"Origin": user.endpoint}, trust_env=False)
    reply = http.post("session", headers={"Batchyard-Ticket": ticket or ticket_of(user)})
    if reply.is_success:
        http.headers["Batchyard-Proof"] = reply.json()["proof"]
    # As a copy of the session would, it ignores the server's wish to drop the cookie.
    http.headers["Cookie"] = reply.headers.get("set-cookie", "").partition(";")[0]
    return closing(http)


def ticket_of(user):
    return ask(user, "POST", "/batchyard/v1/dashboard/tickets")["path"].partition("=")[2]


def test_each_key_tells_its_user_and_the_sdk_takes_it_as_it_is(team, ada, unique_id):
    bob = team.add_user(unique_id("bob"))
    assert [name_of(each) for each in (ada, bob, team, ada)] == [ada.user, bob.user, "admin", ada.user]
    with batch_client(ada) as batch:
        assert batch.get_job(add_job(ada, unique_id())).state == "active"


def test_a_key_is_told_only_once_and_never_logged(team, ada):
    for path in (USERS, f"{USERS}/{ada.user}", "/batchyard/v1/caller"):
        assert not any(secret in str(ask(ada, "GET", path)) for secret in (ada.key, ada.storage_key, team.key))
    renewed = rotate(team, ada)
    assert not any(key in team.log.read_text() for key in (ada.key, renewed.key))


@pytest.mark.parametrize("revoke", [rotate, remove])
def test_revoking_a_key_ends_its_tokens_tickets_and_sessions(team, ada, revoke):
    token = {"Authorization": f"Bearer {tokens.mint(tokens.secret_of(ada.key), 'identity-program')}"}
    address, ticket = "/batchyard/v1/identity/token?resource=https://storage.azure.com", ticket_of(ada)
    with log_in(ada) as session, log_in(team) as others:

        def statuses():
            by_token = httpx.get(team.endpoint + address, headers=token, trust_env=False)
            return [reply.status_code for reply in (by_token, session.get("api/jobs"), others.get("api/jobs"))]

        assert statuses() == [200, 200, 200]
        revoke(team, ada)
        assert statuses() == [403, 403, 200]
    assert refusal(ada, "GET", "/jobs").code == "AuthenticationFailed"
    with log_in(ada, ticket) as late:
        assert late.get("api/jobs").status_code == 403


def demote(team, user):
    ask(team, "PATCH", f"{USERS}/{user.user}", {"admin": False, "trusted": True})


@pytest.mark.parametrize("revoke", [rotate, remove, demote])
def test_revoking_cuts_that_users_open_streams_and_no_others(team, unique_id, revoke):
    ada, events = team.add_user(unique_id("ada"), admin=True), "/batchyard/v1/events"
    with client_of(ada) as hers, client_of(team) as ours, ours.stream(events) as kept:
        with hers.stream(events) as stream:
            revoke(team, ada)
            job = add_job(team, unique_id())
            assert not any(job.encode() in line for line in stream.iter_lines())
        assert any(job.encode() in line for line in kept.iter_lines())
    assert "ERROR" not in team.log.read_text()


def test_a_request_whose_body_comes_after_the_rotation_does_nothing(team, ada, unique_id):
    job = unique_id()
    body = f'{{"id": "{job}", "poolInfo": {{"poolId": "nowhere"}}}}'.encode()
    headers = {"content-length": str(len(body)), "ocp-date": formatdate(usegmt=True), "expect": "100-continue"}
    signed = signature(ada.key, ada.account, "POST", "/jobs", {"api-version": "1"}, headers)
    address = httpx.URL(team.endpoint)
    headers |= {"host": address.netloc.decode(), "authorization": f"SharedKey {ada.account}:{signed}"}
    head = "POST /jobs?api-version=1 HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((address.host, address.port), 10) as connection, connection.makefile("rb") as reply:
        connection.sendall(f"{head}\r\n".encode())
        assert b" 100 " in reply.readline() + reply.readline()
        rotate(team, ada)
        connection.sendall(body)
        assert b" 403 " in reply.readline()
    assert refusal(team, "GET", f"/jobs/{job}").code == "JobNotFound"


def test_a_user_rotates_their_own_key_and_nobody_elses(team, ada, unique_id):
    bob = team.add_user(unique_id("bob"))
    assert refusal(bob, "POST", f"{USERS}/{ada.user}/rotate").code == "Forbidden"
    assert name_of(rotate(ada, ada)) == ada.user


def test_logging_out_ends_that_session_on_the_server_and_no_other(ada):
    with log_in(ada) as first, log_in(ada) as second:
        with first.stream("GET", "api/events") as events:
            assert first.delete("session").status_code == 204
            assert not any("still here" in line for line in events.iter_lines())
        assert [each.get("api/jobs").status_code for each in (first, second)] == [403, 200]


def test_a_session_has_its_users_rights(team, ada, unique_id):
    hers, theirs = add_job(ada, unique_id()), add_job(team, unique_id())
    with log_in(ada) as session:
        assert [session.post(f"api/jobs/{job}/terminate").status_code for job in (hers, theirs)] == [202, 403]


def test_the_log_names_who_did_what_and_who_was_refused(team, ada, unique_id):
    hers, theirs = add_job(ada, unique_id()), add_job(team, unique_id())
    for task in "abc":
        ask(ada, "POST", f"/jobs/{hers}/tasks", {"id": task, "commandLine": "true"})
    ask(ada, "GET", f"/jobs/{hers}")
    refusal(ada, "DELETE", f"/jobs/{theirs}")

    wait_for(lambda: f"{ada.user} was refused" in team.log.read_text())
    assert [line.split(maxsplit=2)[2] for line in team.log.read_text().splitlines() if ada.user in line] == [
        f"admin added the user {ada.user}: admin False, trusted True, weight 1.0.",
        f"{ada.user} did POST /jobs/{hers}",
        f"{ada.user} did POST /jobs/{hers}/tasks",
        f"{ada.user} was refused DELETE /jobs/{theirs}",
    ]


@pytest.mark.slow
def test_keys_revocations_and_logouts_outlast_a_crash(own_server):
    add_job(own_server, "alone")
    ada, bob = own_server.add_user("ada", weight=2), own_server.add_user("bob")
    assert "/jobs/alone" not in own_server.log.read_text()
    renewed = rotate(own_server, ada)
    remove(own_server, bob)
    with log_in(renewed) as ended, log_in(renewed) as kept, log_in(own_server) as first:
        ended.delete("session")
        first.delete("session")
        own_server.kill()
        own_server.start()
        assert [each.get("api/jobs").status_code for each in (ended, kept, first)] == [403, 200, 403]
    assert [refusal(each, "GET", "/jobs").code for each in (ada, bob)] == ["AuthenticationFailed"] * 2
    assert [(user["name"], user["weight"]) for user in ask(renewed, "GET", USERS)["value"]] == [
        ("admin", 1),
        ("ada", 2),
    ]
    assert not any(own_server.key.encode() in file.read_bytes() for file in own_server.data.glob("*.db*"))


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [False, True])
def test_a_rotation_loses_nothing_of_a_running_task(request, unique_id, tmp_path, is_first):
    team = request.getfixturevalue("own_server" if is_first else "team")
    ada = team if is_first else request.getfixturevalue("ada")
    job, gate = unique_id(), tmp_path / "gate"
    script = f"echo before; until test -e {gate}; do sleep 0.05; done; echo after | tee out"
    output = {
        "filePattern": "out",
        "destination": {"container": {"containerUrl": f"batchyard://{job}", "path": "copy"}},
        "uploadOptions": {"uploadCondition": "taskCompletion"},
    }
    ask(ada, "POST", "/pools", {"id": job, "targetDedicatedNodes": 1})
    ask(ada, "POST", "/jobs", {"id": job, "poolInfo": {"poolId": job}, "run": {"outputs": ["out"]}})
    ask(ada, "POST", f"/jobs/{job}/tasks", {"id": "t", "commandLine": f"sh -c '{script}'", "outputFiles": [output]})
    wait_for(lambda: ask(ada, "GET", f"/jobs/{job}/tasks/t")["state"] == "running")

    ada = rotate(team, ada)
    gate.touch()
    result = wait_for(lambda: ask(ada, "GET", f"/jobs/{job}/tasks/t")["executionInfo"].get("result"))
    assert result == "success"
    with client_of(ada) as client:
        assert client.request("GET", f"/batchyard/v1/storage/{job}/copy").text == "after\n"
        assert client.request("GET", f"/jobs/{job}/tasks/t/files/stdout.txt").text == "before\nafter\n"
    assert len(ask(ada, "GET", f"/batchyard/v1/jobs/{job}/outputs")["value"]) == 1


@pytest.mark.slow
def test_the_first_key_is_rotated_under_an_agents_upload_and_stays_so_after_a_crash(own_server):
    old, stored = own_server.with_key(own_server.key, "admin"), "/batchyard/v1/storage/box/file"
    agent = {"Authorization": f"Bearer {DataDirectory(own_server.data).ensure_agents_token()}"}
    derived = {"Authorization": f"Bearer {tokens.mint(tokens.secret_of(old.key), tokens.STORAGE_SCOPE)}"}

    def content():
        yield b"before "
        wait_for(lambda: httpx.get(old.endpoint + stored, headers=derived, trust_env=False).status_code == 404)
        own_server.key = rotate(old, old).key
        yield b"after"

    with log_in(old) as session:
        assert httpx.put(old.endpoint + stored, content=content(), headers=agent, trust_env=False).is_success
        assert session.get("api/jobs").status_code == 403
    assert httpx.get(old.endpoint + stored, headers=derived, trust_env=False).status_code == 403
    assert refusal(old, "GET", "/jobs").code == "AuthenticationFailed"
    renewed = own_server.with_key(own_server.key)
    own_server.kill()
    own_server.start()
    assert own_server.key == renewed.key != old.key
    assert name_of(renewed) == "admin"
    assert httpx.get(old.endpoint + stored, headers=agent, trust_env=False).text == "before after"


@pytest.mark.slow
def test_a_rotation_hangs_up_that_users_terminals_and_no_others(team, ada, unique_id, tmp_path):
    job = unique_id()
    ask(team, "POST", "/pools", {"id": job, "targetDedicatedNodes": 1})
    ask(ada, "POST", "/jobs", {"id": job, "poolInfo": {"poolId": job}})
    ask(ada, "POST", f"/jobs/{job}/tasks", {"id": "t", "commandLine": f"sh -c 'touch {tmp_path}/up; sleep 600'"})
    wait_for(lambda: (tmp_path / "up").exists() and ask(ada, "GET", f"/jobs/{job}/tasks/t")["state"] == "running")

    def open_terminal(user):
        file = tmp_path / user.user
        command = ["sh", "-c", f"echo $$ > {file}.new; mv {file}.new {file}; exec sleep 600"]
        ask(user, "POST", f"/batchyard/v1/jobs/{job}/tasks/t/terminals", {"id": "one", "command": command})
        wait_for(file.exists)
        return Path("/proc", file.read_text().strip())

    hers, ours = open_terminal(ada), open_terminal(team)
    rotate(team, ada)
    wait_for(lambda: not hers.exists(), 30)
    assert ours.exists()
    ask(team, "DELETE", f"/pools/{job}")


@pytest.mark.slow
def test_a_backup_holds_the_users_and_their_keys(team, ada, tmp_path):
    back_up(DataDirectory(team.data), tmp_path / "copy")
    with ServerProcess(tmp_path / "copy") as restored:
        assert name_of(restored.with_key(ada.key)) == ada.user
