"""What is submitted through `batchyard intercept` is intercepted too."""

import json
import socket
import sys
from base64 import b64encode
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from azure.batch import models
from azure.core.rest import HttpRequest

from tests.clients.interception import ASK_FOR_TOKEN, BLOB, INTERCEPT, Box, scene_at_azure
from tests.files.builders import output, resource
from tests.sdk15.builders import Job, auto_pool, gang, manager, preparation, refused, start_task, task, variables
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the shared one, as these tests leave their pools."""
    with ServerProcess(tmp_path_factory.mktemp("intercepted") / "data") as running:
        yield running


def test_a_jobs_tasks_and_their_files_reach_storage_after_the_program_has_ended(server, batch):
    box = Box(server, one=b"1", two=b"2")
    with scene_at_azure(server) as scene:
        pool = scene.pool(
            start_task=start_task(
                f"cat one; {box.curl('two')}",
                resource_files=[resource(http_url=box.url("one"), file_path="one")],
                wait_for_success=True,
            )
        )
        job = Job(batch, scene.job(pool, job_preparation_task=preparation(box.curl("one"))).id)
    files = {"resource_files": [resource(storage_container_url=box.url())], "output_files": [output("sum", box.url())]}
    info = job.run(task("t", f"(cat one two; {box.curl('two')}) > sum; {ASK_FOR_TOKEN.format(BLOB)}", **files))
    assert info.result == "success", job.why("t")
    assert box.read("sum") == b"122"
    assert json.loads(job.file("t"))["token_type"] == "Bearer"
    (node,) = batch.list_nodes(pool.id)
    assert b"".join(batch.download_node_file(pool.id, node.id, "startup/stdout.txt")) == b"12"
    assert job.run(gang("g", box.curl("one"), roles=1)).result == "success", job.why("g")


def test_only_the_programs_own_tasks_in_another_job_are_intercepted(server, scene):
    job, script = scene.job(), 'echo "${IDENTITY_ENDPOINT:+yes}"'
    with scene_at_azure(server) as theirs:
        theirs._batch.create_task(job.id, task("single", script))
        theirs._batch.create_tasks(job.id, [task("bulk", script)])
    job.add(task("plain", script))
    job.wait_completed(3)
    assert [job.file(name) for name in ("single", "bulk", "plain")] == ["yes\n", "yes\n", "\n"]


def test_a_schedules_jobs_and_their_auto_pools_are_intercepted(server, batch, unique_id):
    box, name = Box(server, note=b"tea"), unique_id()
    pool = auto_pool(
        pool={"target_dedicated_nodes": 1, "start_task": start_task(box.curl("note"), wait_for_success=True)}
    )
    template = models.BatchJobSpecification(pool_info=pool, job_manager_task=manager(box.curl("note")))
    with scene_at_azure(server) as scene:
        scene._batch.create_job_schedule(
            models.BatchJobScheduleCreateOptions(id=name, schedule={}, job_specification=template)
        )
    assert Job(batch, f"{name}:job-1").finished("manager").result == "success"


def test_no_client_reads_or_writes_the_mark(server, batch):
    with scene_at_azure(server) as scene:
        pool = scene.pool(start_task=start_task())
        job = Job(batch, scene.job(pool).id)
    job.add(task("t"))
    assert "intercepted" not in str([each.as_dict() for each in (batch.get_pool(pool.id), job.read(), job.task("t"))])
    body = {"id": "u", "commandLine": "true", "intercepted": True}
    with refused(400, "UnsupportedProperty"):
        batch.send_request(
            HttpRequest("POST", f"/jobs/{job.id}/tasks?api-version=2025-06-01", json=body)
        ).raise_for_status()


def test_a_jobs_password_and_tunnels_end_with_its_last_process(server, batch):
    with scene_at_azure(server) as scene:
        job = Job(batch, scene.job(job_preparation_task=preparation("echo $HTTPS_PROXY > proxy; sleep 600 &")).id)
    job.run(task("t", "cat $AZ_BATCH_JOB_PREP_WORKING_DIR/proxy"))
    proxy = urlsplit(job.file("t").strip())
    password = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()

    def connect(target):
        connection = stack.enter_context(socket.create_connection((proxy.hostname, proxy.port), timeout=30))
        connection.sendall(f"CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic {password}\r\n\r\n".encode())
        return connection, int(connection.recv(4096).split()[1])

    with ExitStack() as stack:
        elsewhere = f"127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
        targets = (elsewhere, f"{urlsplit(BLOB).hostname}:443")
        # What the preparation task left running still needs the password.
        (tunnel, first), (_, second) = map(connect, targets)
        assert (first, second) == (200, 200)
        job.terminate().wait()
        assert tunnel.recv(1) == b""
        assert [connect(target)[1] for target in targets] == [407, 407]


def test_a_tasks_own_no_proxy_and_missing_bundle_do_not_cut_it_off(server):
    box = Box(server, note=b"tea")
    with scene_at_azure(server) as scene:
        job = scene.job()
        job.run(task("t", box.curl("note"), environment_settings=variables(NO_PROXY="*", CURL_CA_BUNDLE="/absent")))
        assert job.file("t") == "tea"


def test_a_run_inside_the_command_inherits_nothing_of_the_commands_proxy(server, run_client):
    script = f'{Box(server, note=b"tea").curl("note")}; echo; echo "$BATCHYARD_INTERCEPTED"'
    run = (sys.executable, "-m", "batchyard", "run", "--", "sh", "-c", script)
    content, earlier = run_client(*INTERCEPT, "--", *run, JAVA_TOOL_OPTIONS="-Xmx1g").stdout.splitlines()
    assert content == "tea"
    assert {name: value for name, value in json.loads(earlier).items() if value} == {"JAVA_TOOL_OPTIONS": "-Xmx1g"}


def test_running_and_later_tasks_reach_a_server_that_was_killed_and_came_back_elsewhere(own_server, gate):
    box = Box(own_server, note=b"tea")
    with scene_at_azure(own_server) as scene:
        job = scene.job()
        job.add(task("running", f"{gate.hold}; {box.curl('note')}"), task("later", box.curl("note")))
    gate.reached()
    own_server.kill()
    with ServerProcess(own_server.data) as successor, batch_client(successor) as batch:
        gate.open()
        job = Job(batch, job.id)
        job.wait_completed(2)
        assert (job.file("running"), job.file("later"), len(gate.reached())) == ("tea", "tea", 1)
