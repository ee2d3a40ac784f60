"""What the members of a gang are told, and how they are seen from outside."""

import json
import shlex
import sys

import pytest

from tests.sdk15.builders import details, gang, own_route, role, variables
from tests.support.processes import is_alive

LISTEN = """
import os, socket, subprocess, sys
host, port = os.environ["BATCHYARD_ADDRESS"].rsplit(":", 1)
with socket.create_server((host, int(port))):
    subprocess.run(sys.argv[1], shell=True)
"""


def test_each_member_learns_its_place_and_the_cluster_map(scene, batch):
    job = scene.job(scene.pool(nodes=2, slots=2), common_environment_settings=variables(WHOSE="job"))
    roles = [role("chief", environmentSettings=[{"name": "WHOSE", "value": "role"}]), role("worker", 2)]
    job.run(gang("train", "env", roles))
    seen = [dict(line.split("=", 1) for line in output.splitlines()) for output in job.outputs("train")]

    def each(name):
        return [environment[name] for environment in seen]

    assert each("BATCHYARD_ROLE") == ["chief", "worker", "worker"]
    assert each("BATCHYARD_ROLE_INDEX") == ["0", "0", "1"]
    assert each("BATCHYARD_RANK") == ["0", "1", "2"]
    assert (each("BATCHYARD_WORLD_SIZE"), each("BATCHYARD_ATTEMPT")) == (["3"] * 3, ["1"] * 3)
    assert each("WHOSE") == ["role", "job", "job"]
    assert each("AZ_BATCH_TASK_DIR") == [f"{each('AZ_BATCH_TASK_SHARED_DIR')[rank]}/{rank}" for rank in range(3)]
    assert job.members("train", "name") == ["/job:chief/task:0", "/job:worker/task:0", "/job:worker/task:1"]

    chief, *workers = each("BATCHYARD_ADDRESS")
    assert job.members("train", "address") == [chief, *workers]
    assert list(map(json.loads, each("BATCHYARD_CLUSTER"))) == [{"chief": [chief], "worker": workers}] * 3
    assert own_route(batch, f"jobs/{job.id}/tasks/train/cluster")["job"] == [
        {"name": "chief", "tasks": {"0": chief}},
        {"name": "worker", "tasks": {"0": workers[0], "1": workers[1]}},
    ]


def test_member_0_stands_for_the_task_and_the_others_are_its_subtasks(scene):
    job = scene.job(scene.pool(nodes=3))
    info = job.run(gang("train", "echo rank $BATCHYARD_RANK", 3))
    nodes, place = job.members("train", "nodeId"), job.task("train").node_info
    assert (info.result, info.exit_code, job.file("train")) == ("success", 0, "rank 0\n")
    assert (place.node_id, place.task_root_directory) == (nodes[0], f"{job.directory('train')}/0")
    assert [
        (each.id, each.state, each.exit_code, each.result, each.node_info.node_id, each.node_info.task_root_directory)
        for each in job.subtasks("train")
    ] == [(rank, "completed", 0, "success", nodes[rank], f"{job.directory('train')}/{rank}") for rank in (1, 2)]
    assert all(info.start_time <= each.start_time <= each.end_time <= info.end_time for each in job.subtasks("train"))
    assert [dict(each) for each in job.subtasks("train", select=["id"])] == [{"id": 1}, {"id": 2}]


@pytest.mark.slow
def test_members_of_gangs_that_run_together_can_all_listen_on_their_ports(scene, gate):
    jobs = [scene.job(scene.pool(nodes=2, slots=4)) for _ in range(2)]
    listen = shlex.join([sys.executable, "-c", LISTEN, gate.hold])
    gangs = [(job, name) for job in jobs for name in ("first", "second")]
    for job, name in gangs:
        job.add(gang(name, listen, 3))
    gate.reached(12)
    assert len({address for job, name in gangs for address in job.members(name, "address")}) == 12
    gate.open()
    assert [job.finished(name).result for job, name in gangs] == ["success"] * 4


def test_success_waits_for_every_foreground_role_and_then_stops_the_background(scene, gate, second_gate):
    job = scene.job(scene.pool(slots=3))
    roles = [role("chief"), role("evaluator", script=gate.hold), role("ps", script=second_gate.hold)]
    job.add(gang("train", "true", roles, {"framework": "tensorflow"}))
    gate.reached()
    (server,) = second_gate.reached()
    job.wait_members("train", ["completed", "running", "running"])
    assert is_alive(server)
    gate.open()
    assert job.finished("train").result == "success"
    assert not is_alive(server)
    assert job.members("train", "failureInfo") == [None] * 3


def test_a_background_member_that_fails_still_fails_its_gang(scene, gate):
    job = scene.job(scene.pool(slots=2))
    failure = job.run(gang("train", gate.hold, [role("worker"), role("cache", 1, "exit 9", background=True)]))
    assert details(failure.failure_info)["Member"] == "/job:cache/task:0"


@pytest.mark.slow
def test_members_pass_values_through_keys_and_meet_at_barriers(scene):
    job = scene.job(scene.pool(nodes=2))
    roles = [
        role("writer", 1, "batchyard kv set greeting 'good day' && batchyard barrier written"),
        role("reader", 1, "batchyard barrier written && batchyard kv get greeting"),
    ]
    assert job.run(gang("talk", roles=roles)).result == "success"
    assert job.outputs("talk")[1].strip() == "good day"
