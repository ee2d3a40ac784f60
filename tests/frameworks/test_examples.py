"""Each example, run as its job file says. The scripts compare their weights with one process's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.background import stop_background

ROOT = Path(__file__).parents[2]
SPEAKERS = {
    "jax/job.yaml": ["process 0 of 2", "process 1 of 2"],
    "pytorch/job.yaml": ["rank 0 of 2", "rank 1 of 2"],
    "tensorflow/job.yaml": ["worker 0 of 2", "worker 1 of 2"],
    "tensorflow/hosted.yaml": ["worker 0 of 2", "worker 1 of 2"],
    "tensorflow/evaluator.yaml": ["evaluator 0", "worker 0 of 2", "worker 1 of 2"],
    "tensorflow/parameter-server.yaml": ["chief, with weights on /job:ps/replica:0/task:0/device:CPU:0"],
}


def test_every_example_with_a_gang_is_listed_here():
    files = (file for file in ROOT.glob("examples/*/*.yaml") if "framework:" in file.read_text())
    assert {str(file.relative_to(ROOT / "examples")) for file in files} == set(SPEAKERS)


@pytest.mark.parametrize("example", SPEAKERS)
def test_the_example_learns_what_one_process_does(example, tmp_path):
    # Tasks take the submitter's PATH, so this is their python3.
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "batchyard", "run", "--data", tmp_path / "data", f"examples/{example}"]
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            output, errors = run.communicate()
        finally:
            run.kill()
            stop_background(tmp_path / "data")

    assert run.returncode == 0, errors
    reports = re.findall(r"^\[.*?\] (.+): loss (\S+) -> (\S+), as in one process$", output, re.MULTILINE)
    assert sorted(speaker for speaker, _, _ in reports) == SPEAKERS[example]
    assert all(float(after) < float(before) / 5 for _, before, after in reports)
