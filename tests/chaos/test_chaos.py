"""A short chaos run, and proof that its instruments notice what they are there for."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import leaks
from tests.chaos.customers import RoamingClient
from tests.chaos.evidence import Evidence
from tests.chaos.judge import judge
from tests.chaos.local import LocalTarget
from tests.chaos.trial import run_trial
from tests.chaos.waiting import ChaosError, expect_none
from tests.support.background import background_servers
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

SEED, KILLS = 1, 9


# A run that hangs is given the time to say what it was waiting for.
@pytest.mark.slow
@pytest.mark.timeout(400)
def test_every_promise_holds_through_a_few_kills(tmp_path):
    evidence = run_trial(tmp_path, LocalTarget(tmp_path / "data"), SEED, KILLS)
    assert judge(evidence) == [], f"seed {SEED}, {KILLS} kills; the evidence is in {tmp_path}"
    assert {kill.victim for kill in evidence.kills} == {"server", "agent"}
    assert evidence.sheltered
    assert evidence.runs
    assert any(evidence.fetched.values())
    assert evidence.background_starts
    assert any(result.failure == "OutOfMemory" for result in evidence.results.values())
    assert any(name.startswith("blobs/blob-") for name in evidence.files)


@pytest.mark.slow
def test_clients_find_a_background_server_that_starts_with_no_agent_and_so_takes_a_new_port(tmp_path):
    with LocalTarget(tmp_path / "data") as target, RoamingClient(target) as client:
        agent = target.agent()
        agent.suspend()
        target.kill()
        agent.kill()
        wait_for(lambda: not is_alive(agent.pid))
        target.launch_by_a_command()
        assert client.credentials.endpoint != target.endpoint
        assert list(client.items("/jobs")) == []
        target.kill()
        target.launch()
        wait_for(target.is_ready)
        assert list(client.items("/jobs")) == []


def test_a_wait_that_runs_out_names_what_is_missing():
    with pytest.raises(ChaosError, match="waited 0 s for jobs to end: a, b"):
        expect_none("jobs to end", lambda: {"b", "a"}, 0)


@pytest.mark.slow
def test_a_run_that_is_terminated_stops_its_server_and_its_tasks(tmp_path):
    command, root = [sys.executable, "-m", "tests.chaos", "--seed", str(SEED)], Path(__file__).parents[2]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        try:
            data = Path(os.fsdecode(run.stdout.readline().split()[-1])) / "data"
            # One that is only starting is not yet known to the target.
            wait_for(lambda: background_servers(data), 120)
        finally:
            run.send_signal(signal.SIGTERM)
        assert b"Stopped by SIGTERM" in run.communicate()[1]
    assert background_servers(data) + ServerProcess(data).processes() == []


def test_a_child_that_outlives_its_run_shows_as_an_overlap_and_as_a_leak(tmp_path):
    (tmp_path / "locks").mkdir()
    names = {"AZ_BATCH_JOB_ID": "job", "AZ_BATCH_TASK_ID": "task", "AZ_BATCH_NODE_ID": "node", "PATH": os.defpath}
    with LocalTarget(tmp_path / "data") as target:
        directory = target.machine / "nodes" / "node" / "workitems" / "job"
        directory.mkdir(parents=True)
        for steps in (["exit=3"], ["leave=child"], []):
            command = ["/bin/sh", Path(__file__).with_name("task.sh"), tmp_path, *steps]
            subprocess.run(command, cwd=directory, env=names)
        wait_for(lambda: any("sleep 900" in leak for leak in leaks.of_jobs(target)))
        assert f"the path {directory}" in leaks.of_jobs(target)
        assert leaks.of_pools(target) == [f"the path {directory.parents[1]}"]
        assert bool(leaks.cgroups(target)) == target.uses_cgroups()

    evidence = Evidence()
    evidence.read_records((tmp_path / "records").read_text())
    assert [(run.code, run.overlapped) for run in evidence.runs] == [(3, False), (0, False), (0, True)]
