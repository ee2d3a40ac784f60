"""The wrapper under a real agent, and how its jobs look to `batchyard`."""

import os
import re
import subprocess
import sys

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.http import OWN_ROUTES, Client
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def call(server, tmp_path):
    def call(module, *arguments):
        command, variables = [sys.executable, "-m", module, *arguments], os.environ | server.environment
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=60)

    return call


@pytest.fixture
def api(server):
    with Client(Credentials(server.endpoint, server.account, server.key)) as client:
        yield client


def submit(call, *arguments):
    result = call("batchyard.slurm", "sbatch", "--parsable", *arguments)
    assert result.stdout, result.stderr
    return result.stdout.strip(), result.returncode


def test_why_and_logs_show_what_a_failed_script_wrote_to_its_file(call, tmp_path):
    job, status = submit(call, "-W", "-J", "fit", "--wrap", "echo $SLURM_JOB_ID; echo no data >&2; exit 3")
    assert status == 3
    assert call("batchyard", "logs", job).stdout == (tmp_path / f"slurm-{job}.out").read_text() == f"{job}\nno data\n"
    assert re.search(rf"(?s)^Job {job} \(fit\) failed.*\| no data", call("batchyard", "why", job).stdout)


def test_why_names_an_output_file_that_cannot_be_written(call, tmp_path):
    (tmp_path / "logs").touch()
    job, status = submit(call, "-W", "-o", "logs/out", "--wrap", "true")
    assert status == 1
    assert f"cannot write the output file {tmp_path}/logs/out" in call("batchyard", "why", job).stdout


def test_a_requeue_counts_and_empties_the_file_and_the_log_keeps_the_earlier_try(call, api, tmp_path):
    job, _ = submit(
        call, "-o", "out", "--wrap", 'echo "${SLURM_RESTART_COUNT:-first}"; test $SLURM_RESTART_COUNT || sleep 600'
    )
    output = tmp_path / "out"
    wait_for(lambda: output.exists() and output.read_text())
    api.request("POST", f"{OWN_ROUTES}/jobs/{job}/tasks/batch/requeue")
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")
    assert output.read_text() == "1\n"
    assert call("batchyard", "logs", job, "--try", "1").stdout.startswith("first\n")


def test_a_job_that_scancel_ended_is_called_cancelled(call, api):
    job, _ = submit(call, "--wrap", "sleep 600")
    call("batchyard.slurm", "scancel", job)
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")
    assert api.get(f"/jobs/{job}", {"$select": "status"})["status"]["result"] == "cancelled"
