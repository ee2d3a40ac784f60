"""Telling a server which GPUs it has."""

import os
import subprocess
import sys

import pytest
from azure.batch import models

from tests.support.background import stop_background
from tests.support.server import ServerProcess


def batchyard(*arguments, **environment):
    ours = {name: value for name, value in os.environ.items() if not name.startswith("AZURE_BATCH_")}
    command = [sys.executable, "-m", "batchyard", *map(str, arguments)]
    return subprocess.run(command, env=ours | environment, capture_output=True, text=True, timeout=60)


@pytest.mark.slow
def test_a_restart_with_other_gpus_is_believed_though_the_agent_lived_on(tmp_path, workload_on):
    def devices(name):
        task = {"id": name, "gpus": 2, "commandLine": "printenv CUDA_VISIBLE_DEVICES"}
        workload.batch.create_task("job", models.BatchTaskCreateOptions(task))
        workload.finish()
        return b"".join(workload.batch.download_task_file("job", name, "stdout.txt"))

    with ServerProcess(tmp_path / "data", "--gpus", 2) as server:
        workload = workload_on(server)
        assert devices("before") == b"0,1\n"
        server.kill()
        server.flags = ["--gpus", "3,5"]
        server.start()
        assert devices("after") == b"3,5\n"


@pytest.mark.slow
def test_a_background_server_takes_its_gpus_from_the_environment(tmp_path, request):
    request.addfinalizer(lambda: stop_background(tmp_path / "data"))
    (tmp_path / "job.yaml").write_text("tasks:\n- {id: t, gpus: 1, commandLine: printenv CUDA_VISIBLE_DEVICES}\n")
    run = batchyard("run", tmp_path / "job.yaml", BATCHYARD_GPUS="6,", BATCHYARD_DATA=str(tmp_path / "data"))
    assert (run.returncode, run.stdout) == (0, "6\n"), run.stderr


@pytest.mark.parametrize(("flags", "source"), [(["--gpus", "many"], "--gpus"), ([], "BATCHYARD_GPUS")])
def test_a_bad_value_is_refused_before_anything_is_made(tmp_path, flags, source):
    serve = batchyard("serve", "--data", tmp_path / "data", "--port", 0, *flags, BATCHYARD_GPUS="many")
    assert serve.returncode != 0
    assert f"Cannot use {source}: 'many' is no GPU's index or UUID" in serve.stderr
    assert not (tmp_path / "data").exists()
