"""A gang as the API shows it, and the routes that only a gang has."""

import pytest
from google.protobuf.json_format import ParseDict

from batchyard.training.protos import cluster_def

OWN = "/batchyard/v1"
ROLES = [
    {"name": "chief", "numTasks": 1, "commandLine": "true"},
    {"name": "worker", "numTasks": 2, "commandLine": "id"},
]


@pytest.fixture(scope="module")
def trained(api):
    pool = api.create("/pools", id="members", targetDedicatedNodes=1, taskSlotsPerNode=3)
    job = api.create("/jobs", id="members", poolInfo={"poolId": "members"})
    task = api.create(f"{job}/tasks", id="train", gang={"roles": ROLES})
    api.wait_until(task, "completed")
    yield task
    api.request("DELETE", job)
    api.request("DELETE", pool)


@pytest.mark.parametrize(
    "fields",
    [
        {"gang": {"framework": "jax", "stallTimeout": "PT1M", "roles": ROLES}},
        {"commandLine": "true", "multiInstanceSettings": {"numberOfInstances": 2, "coordinationCommandLine": "id"}},
    ],
    ids=["gang", "multi-instance"],
)
def test_a_task_that_was_read_can_be_put_back_or_added_again(api, job, fields):
    task = api.create(f"{job}/tasks", id="first", gpus=0, memory="64M-1G", **fields)
    read, select = api.read(task), {"$select": "gang,multiInstanceSettings,gpus,memory,commandLine"}
    assert api.request("PUT", task, read).status == 200
    copy = api.create(f"{job}/tasks", **read | {"id": "second"})
    assert api.read(copy, select) == api.read(task, select)
    assert api.read(task, select).keys() == {"odata.metadata", "gpus", "memory", *fields}


@pytest.mark.parametrize("choice", [{"query": {"format": "binary"}}, {"headers": {"accept": "application/x-protobuf"}}])
def test_the_cluster_map_comes_as_json_or_in_binary(api, trained, choice):
    chief, *workers = [member["address"] for member in api.read(f"{OWN}{trained}/members")["members"]]
    expected = cluster_def({"chief": [chief], "worker": workers})
    reply = api.get(f"{OWN}{trained}/cluster", **choice)
    assert reply.headers["Content-Type"] == "application/x-protobuf"
    assert type(expected).FromString(reply.content) == expected
    assert ParseDict(api.read(f"{OWN}{trained}/cluster"), type(expected)()) == expected


def test_an_unknown_format_or_subtask_property_is_refused(api, trained):
    assert api.get(f"{OWN}{trained}/cluster", {"format": "xml"}).refusal == (400, "InvalidQueryParameterValue")
    assert api.get(f"{trained}/subtasksinfo", {"$select": "rank"}).refusal == (400, "InvalidQueryParameterValue")


def test_a_gang_that_waits_has_no_members_and_no_cluster_map_yet(api, job):
    task = api.create(f"{job}/tasks", id="train", gang={"roles": ROLES})
    assert api.read(f"{OWN}{task}/members") == {"attempt": 0, "members": []}
    assert api.read(f"{task}/subtasksinfo")["value"] == []
    assert api.get(f"{OWN}{task}/cluster").refusal == (409, "OperationInvalidForCurrentState")


@pytest.mark.parametrize("route", ["members", "cluster"])
def test_a_plain_task_is_told_that_it_has_no_members(api, finished, route):
    assert api.get(f"{OWN}{finished.job}/tasks/good/{route}").refusal == (400, "TaskHasNoMembers")


def test_a_pool_that_does_not_exist_has_no_reservation_to_ask_about(api):
    assert api.get(f"{OWN}/pools/absent/reservation").refusal == (404, "PoolNotFound")
