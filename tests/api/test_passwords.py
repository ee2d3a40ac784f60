"""No container runs here: the pools have no nodes, or do not exist."""

import sqlite3
from contextlib import closing

import pytest

from batchyard.api.render import nodes
from batchyard.model.records import AllocationState, NodePhase, NodeRecord, NodeState, PoolRecord, PoolState
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.wire import decode

PASSWORD = "open-sesame"
REGISTRY = {"registryServer": "localhost:1", "username": "ada", "password": PASSWORD}
COMMAND = {"commandLine": "", "containerSettings": {"imageName": "localhost:1/tool", "registry": REGISTRY}}
POOL = {
    "startTask": COMMAND,
    "virtualMachineConfiguration": {"containerConfiguration": {"containerRegistries": [REGISTRY]}},
}
JOB = {
    "poolInfo": {"autoPoolSpecification": {"poolLifetimeOption": "job", "pool": POOL}},
    "jobManagerTask": {"id": "manager", **COMMAND},
    "jobPreparationTask": COMMAND,
    "jobReleaseTask": COMMAND,
}
RESOURCES = {
    "pools": (POOL, "POST", "/updateproperties"),
    "jobs": (JOB, "PUT", ""),
    "jobschedules": ({"schedule": {}, "jobSpecification": JOB}, "PUT", ""),
}


def stored_passwords(api, collection, name):
    database = api.server.data / "batchyard.db"
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        sql = f"SELECT record FROM {collection.replace('jobschedules', 'schedules')} WHERE name = ?"
        return connection.execute(sql, (name,)).fetchone()[0].count(PASSWORD)


@pytest.fixture
def make(api, unique_id):
    paths = []

    def create(collection):
        name = unique_id()
        paths.append(api.create(f"/{collection}", id=name, **RESOURCES[collection][0]))
        return name, paths[-1]

    yield create
    for path in paths:
        api.request("DELETE", path)


@pytest.mark.parametrize("collection", RESOURCES)
def test_a_registrys_password_is_never_shown_and_survives_sending_back_what_was_read(api, make, collection):
    (name, path), (_, method, action) = make(collection), RESOURCES[collection]
    before = stored_passwords(api, collection, name)

    for shown in (api.get(path).content, api.get(f"/{collection}").content):
        assert b'"username":"ada"' in shown
        assert PASSWORD.encode() not in shown
    assert api.request(method, path + action, api.read(path)).status in (200, 204)
    assert stored_passwords(api, collection, name) == before > 0


def test_a_password_does_not_pass_to_another_registry(api, make):
    name, path = make("pools")
    start_task = api.read(path)["startTask"]
    start_task["containerSettings"]["registry"]["registryServer"] = "localhost:2"

    assert api.request("PATCH", path, {"startTask": start_task}).status == 200

    assert stored_passwords(api, "pools", name) == 1


def test_a_task_shows_its_registry_and_its_empty_command_line_but_no_password(api, job):
    task = api.read(api.create(f"{job}/tasks", id="t", **COMMAND))

    assert task["commandLine"] == ""
    assert task["containerSettings"]["registry"] == {"registryServer": "localhost:1", "username": "ada"}
    assert PASSWORD.encode() not in api.get(f"{job}/tasks").content


def test_a_node_shows_its_start_task_without_the_password():
    spec = decode(PoolSpec, {"id": "p", **POOL})
    times = {"created": 0, "modified": 0, "state_time": 0, "allocation_time": 0}
    pool = PoolRecord(key=1, spec=spec, state=PoolState.ACTIVE, allocation_state=AllocationState.STEADY, **times)
    place = {"id": "n", "pool": 1, "machine": "m", "address": "", "dedicated": True, "allocated": 0, "state_time": 0}
    node = NodeRecord(phase=NodePhase.UP, state=NodeState.IDLE, start_task=spec.start_task, **place)

    registry = nodes.node("", pool, node, [])["startTask"]["containerSettings"]["registry"]

    assert registry == {"registryServer": "localhost:1", "username": "ada"}
