"""Stacks of a task that runs as the task user, on the host and in a container."""

import shlex
from pathlib import Path

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from tests.containers.podman import IMAGE
from tests.support.waiting import wait_for

# The task user may be unable to reach the tests' own interpreter, and the image has none.
PYTHON = shlex.join(["/usr/bin/python3", "-c", "import time\ndef load_batch(): time.sleep(600)\nload_batch()"])
MOUNTS = " ".join(f"--volume={path}:{path}:ro" for path in ("/usr", "/lib", "/lib64") if Path(path).exists())
CONTAINER = {"containerSettings": {"imageName": IMAGE, "containerRunOptions": MOUNTS}}


@pytest.mark.parametrize(
    ("task", "summary"),
    [
        ({"commandLine": PYTHON}, "Task t is in load_batch at <string>:2."),
        ({"commandLine": PYTHON} | CONTAINER, "Task t is in load_batch at <string>:2."),
        ({"commandLine": "sleep 600"} | CONTAINER, "Task t has no stack, as no process is Python (sleep)."),
    ],
    ids=["host", "container", "not-python"],
)
def test_a_task_has_a_stack_or_a_reason(server, scene, task, summary):
    with Client(Credentials(server.endpoint, server.account, server.key)) as client:
        path = f"/jobs/{scene.job().id}/tasks"
        client.request("POST", path, body={"id": "t"} | task)
        wait_for(lambda: client.get(f"{path}/t")["state"] == "running")

        def is_told():
            print(told := client.get(f"/batchyard/v1{path}/t/stacks")["summary"])
            return told == summary

        wait_for(is_told)
