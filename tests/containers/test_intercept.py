"""Intercepted tasks in containers. `make test-containers` runs these with no route out."""

import json
import os

import pytest

from tests.clients.conftest import _no_route_out  # noqa: F401
from tests.clients.interception import ASK_FOR_TOKEN, BLOB, Box, scene_at_azure
from tests.containers.test_containers import inside
from tests.files.builders import output, resource
from tests.sdk15.builders import Job, task

# The image has no client that speaks TLS through a proxy.
WITH_CURL = " ".join(f"-v {path}:{path}:ro" for path in ("/usr", "/lib", "/lib64") if os.path.exists(path))


@pytest.fixture(scope="module")
def job_id(server):
    with scene_at_azure(server) as scene:
        return scene.job().id


def test_a_container_of_the_task_user_reaches_storage_and_tokens(server, batch, job_id):
    box, job = Box(server, one=b"1", two=b"2"), Job(batch, job_id)
    script = f"PATH=$PATH:/usr/bin; (cat one; {box.curl('two')}) > sum; {ASK_FOR_TOKEN.format(BLOB)}"
    files = {
        "resource_files": [resource(http_url=box.url("one"), file_path="one")],
        "output_files": [output("sum", box.url())],
    }
    assert job.run(task("t", script, **files, **inside(WITH_CURL))).result == "success", job.why("t")
    assert box.read("sum") == b"12"
    assert json.loads(job.file("t"))["token_type"] == "Bearer"


def test_a_container_keeps_a_network_of_its_own_choice_and_gets_no_proxy_that_it_cannot_reach(batch, job_id):
    job = Job(batch, job_id)
    job.run(task("alone", 'echo "${HTTPS_PROXY-none}"', **inside("--network none")))
    assert job.file("alone") == "none\n"
