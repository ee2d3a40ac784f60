"""Runs the commands inside this process, against the shared server."""

import os
import shlex
import subprocess

import pytest

from batchyard.client.light import connect
from batchyard.slurm.main import main
from tests.support.waiting import wait_for


class Slurm:
    """Every job has the test's own `name`, by which listings find it."""

    def __init__(self, capture, name):
        self.name = name
        self._capture = capture

    def __call__(self, line):
        arguments = shlex.split(line)
        status = main(arguments)
        return subprocess.CompletedProcess(arguments, status, *self._capture.readouterr())

    def lines(self, line):
        done = self(line)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    def error(self, line):
        done = self(line)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    def submit(self, options="", script="true"):
        done = self(f"sbatch --parsable -J {self.name} {options} --wrap {shlex.quote(script)}")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queue(self, form="%i", options=""):
        return self.lines(f"squeue -h -n {self.name} -o '{form}' {options}")

    def history(self, job, fields="JobID,State", options="-X"):
        return self.lines(f"sacct -nP -j {job} -o {fields} {options}")

    def await_state(self, job, state):
        wait_for(lambda: self.history(job, "State") == [state])


@pytest.fixture
def slurm(server, monkeypatch, capsys, tmp_path, unique_id):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SQUEUE_", "SACCT_", "SINFO_", "SBATCH_"))]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    commands = Slurm(capsys, unique_id("n"))
    yield commands
    commands(f"scancel -n {commands.name}")


@pytest.fixture
def api(slurm):
    with connect() as client:
        yield client


@pytest.fixture
def foreign_job(api, slurm):
    """A job that `sbatch` did not make, with the test's name. It waits for a pool that does not exist."""
    job = f"another-job-{slurm.name}"
    api.call("POST", "/jobs", body={"id": job, "displayName": slurm.name, "poolInfo": {"poolId": "nowhere"}})
    api.call("POST", f"/jobs/{job}/tasks", body={"id": "t", "commandLine": "true"})
    yield job
    api.call("DELETE", f"/jobs/{job}")
