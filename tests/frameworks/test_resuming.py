"""Real DDP and the real Trainer lose a member, and still end with the weights of an uninterrupted run."""

import os
import subprocess
import sys
from functools import cache

import pytest

from tests.support.resuming import PROGRAM, assert_same_training, interrupt, train_under_torchrun


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return cache(lambda kind: train_under_torchrun(kind, tmp_path_factory.mktemp(kind) / "reference"))


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("ddp", "private"),
        pytest.param("ddp", "in place", marks=pytest.mark.slow),
        pytest.param("trainer", "private", marks=pytest.mark.slow),
        pytest.param("trainer", "in place", marks=pytest.mark.slow),
    ],
)
def test_a_gang_whose_rank_1_is_killed_ends_as_if_it_was_not(server, unique_id, tmp_path, reference, kind, place):
    job, control, folder = unique_id(), tmp_path / "control", tmp_path / "project"
    folder.mkdir()

    def batchyard(*arguments):
        command = [sys.executable, "-m", "batchyard", *arguments]
        return subprocess.run(command, cwd=folder, env=os.environ | server.environment, capture_output=True, text=True)

    flags, top = (["--output", "out"], folder / "outputs" / job / "task") if place == "private" else ([], folder)
    interrupt(batchyard, job, "kill", control, flags, [sys.executable, PROGRAM, kind, control])
    assert os.listdir(top) == ["out"]
    assert_same_training(kind, top / "out", reference(kind))
