"""A short chaos run, and proof that its instruments notice what they are there for."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.chaos import leaks
from tests.chaos.evidence import Evidence
from tests.chaos.judge import judge
from tests.chaos.killer import Target
from tests.chaos.trial import run_trial
from tests.support.waiting import wait_for

SEED, KILLS = 1, 9


# A run that hangs is given the time to say what it was waiting for.
@pytest.mark.slow
@pytest.mark.timeout(400)
def test_every_promise_holds_through_a_few_kills(tmp_path):
    evidence = run_trial(tmp_path, SEED, KILLS)
    assert judge(evidence) == [], f"seed {SEED}, {KILLS} kills; the evidence is in {tmp_path}"
    assert {kill.victim for kill in evidence.kills} == {"server", "agent"}
    assert evidence.sheltered
    assert evidence.runs
    assert evidence.trails
    assert evidence.background_starts
    assert any(result.failure == "OutOfMemory" for result in evidence.results.values())
    assert any(name.startswith("blobs/blob-") for name in evidence.files)


def test_a_child_that_outlives_its_run_shows_as_an_overlap_and_as_a_leak(tmp_path):
    (tmp_path / "locks").mkdir()
    names = {"AZ_BATCH_JOB_ID": "job", "AZ_BATCH_TASK_ID": "task", "AZ_BATCH_NODE_ID": "node", "PATH": os.defpath}
    with Target(tmp_path / "data") as target:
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
