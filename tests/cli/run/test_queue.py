"""Runs that share a machine, with no server started by hand."""

import os

import pytest

from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_three_runs_at_once_that_each_need_every_core_run_one_after_another(alone, tmp_path, latch):
    cores = str(len(os.sched_getaffinity(0)))
    script = f"echo in >> turns; {latch.script}; echo out >> turns"
    runs = [alone.start("run", "--name", name, "--slots", cores, "--", "sh", "-c", script) for name in "abc"]

    wait_for((tmp_path / "turns").exists, 90)
    wait_for(lambda: sum(b"Not yet" in alone("why", name).stdout for name in "abc") == 2, 90)
    latch.open()
    assert [alone.finish(run).returncode for run in runs] == [0, 0, 0]
    assert (tmp_path / "turns").read_text().split() == ["in", "out"] * 3


@pytest.mark.slow
def test_two_runs_at_once_get_different_gpus(alone, tmp_path, latch):
    with ServerProcess(alone.data, "--gpus", 4):
        script = f"echo $CUDA_VISIBLE_DEVICES >> held; {latch.script}"
        runs = [alone.start("run", "--gpus", "2", "--", "sh", "-c", script) for _ in range(2)]
        held = tmp_path / "held"
        wait_for(lambda: held.exists() and len(held.read_text().split()) == 2, 90)
        latch.open()
        assert [alone.finish(run).returncode for run in runs] == [0, 0]
    assert sorted(held.read_text().split()) == ["0,1", "2,3"]
