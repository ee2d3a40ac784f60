from itertools import islice, takewhile

import pytest

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.events import events, progress
from batchyard.client.http import Client
from batchyard.server import ServerOptions, embedded_server
from batchyard.store.writing import EVENTS_KEPT
from tests.api.raw import Api


def client_of(server):
    return Client(Credentials(server.endpoint, server.account, server.key))


def first(stream, condition):
    return next(filter(condition, stream))


def add_tasks(api, job, numbers):
    batch = [{"id": f"t{number}", "commandLine": "true"} for number in numbers]
    assert api.request("POST", f"{job}/addtaskcollection", {"value": batch}).status == 200


def test_a_stream_tells_each_state_of_one_jobs_tasks(server, api, job, unique_id):
    name = unique_id("Told")
    with client_of(server) as client:
        stream = events(client, job=name.lower())
        assert next(stream).kind == "ready"
        pool = api.create("/pools", id=name, targetDedicatedNodes=1)
        add_tasks(api, job, range(3))
        own = api.create("/jobs", id=name, poolInfo={"poolId": name})
        task = api.wait_until(api.create(f"{own}/tasks", id="Bad", commandLine="sh -c 'exit 3'"), "completed")
        api.request("DELETE", own)
        api.request("DELETE", pool)
        told = list(takewhile(lambda event: event.state != "deleted", stream))
    assert [(event.id, event.state) for event in told] == [
        *[(name, "active"), ("Bad", "active"), ("Bad", "running"), ("Bad", "completed"), (name, "deleting")]
    ]
    end = told[3]
    assert (end.job_id, end.node_id, end.result, end.exit_code) == (name, task["nodeInfo"]["nodeId"], "failure", 3)
    assert end.time == task["stateTransitionTime"]


@pytest.mark.slow
def test_a_stream_resumes_without_a_gap_after_a_crash(own_server):
    api = Api(own_server)
    with client_of(own_server) as client:
        stream = events(client, after=0)
        api.create("/pools", id="pool", targetDedicatedNodes=1, taskSlotsPerNode=2)
        job = api.create("/jobs", id="job", poolInfo={"poolId": "pool"})
        add_tasks(api, job, range(100))
        told = list(islice(stream, 120))
        own_server.kill()
        own_server.start()
        add_tasks(api, job, range(100, 110))
        while sum(event.result == "success" for event in told) < 110:
            told.append(next(stream))
    numbers = [event.number for event in told if event.kind != "ready"]
    assert numbers == list(range(1, len(numbers) + 1))
    assert {event.id for event in told if event.result} == {f"t{number}" for number in range(110)}
    assert {event.kind for event in told} == {"ready", "pool", "node", "job", "task"}


def test_a_position_that_is_not_in_the_history_is_told_so(server, api):
    with client_of(server) as client:
        now = next(events(client)).number
        ready, reset = islice(events(client, after=now + EVENTS_KEPT), 2)
    assert (ready.kind, reset.kind) == ("ready", "reset")
    assert now <= reset.number < now + EVENTS_KEPT


def test_progress_says_when_a_job_is_stuck_and_when_it_is_gone(server, api, unique_id):
    name = unique_id()
    job = api.create("/jobs", id=name, poolInfo={"poolId": name})
    add_tasks(api, job, range(5))
    with client_of(server) as client:
        stream = progress(client, name)
        waiting = next(stream)
        assert (waiting.state, waiting.active, waiting.stuck) == ("active", 5, True)
        pool = api.create("/pools", id=name, targetDedicatedNodes=1)
        assert not first(stream, lambda latest: latest.succeeded == 5).stuck
        api.request("DELETE", job)
        api.request("DELETE", pool)
        assert list(stream)[-1].state == "deleted"


@pytest.mark.slow
def test_progress_tells_a_few_changes_without_a_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("batchyard.api.native.events._REST_SECONDS", 3600)
    monkeypatch.setattr("batchyard.client.http._REPLY_SECONDS", 10)
    options = ServerOptions(DataDirectory(tmp_path), port=0, gpus="0")
    with embedded_server(options) as credentials, Client(credentials) as client:
        client.request("POST", "/jobs", body={"id": "job", "poolInfo": {"poolId": "none"}})
        stream = progress(client, "job", timeout=0)
        for count in range(3):
            assert next(stream).active == count
            client.request("POST", "/jobs/job/tasks", body={"id": f"t{count}", "commandLine": "true"})
        stream.close()


@pytest.mark.parametrize(
    ("query", "headers", "code"),
    [
        ({"after": "-1"}, {}, "InvalidQueryParameterValue"),
        ({"after": "9" * 30}, {}, "InvalidQueryParameterValue"),
        ({"kinds": "task,tusk"}, {}, "InvalidQueryParameterValue"),
        ({}, {"last-event-id": "x"}, "InvalidHeaderValue"),
    ],
)
def test_a_bad_position_or_kind_is_refused(api, query, headers, code):
    assert api.get("/batchyard/v1/events", query, headers).refusal == (400, code)
