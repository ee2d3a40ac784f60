"""A gang on two machines that share no file system goes on from its checkpoint, with no flag that asks for it."""

import sys
from functools import partial

import pytest

from tests.cluster.test_gangs import PYTHON
from tests.support import resuming
from tests.support.hosts import DISK, SHARED


@pytest.fixture
def train(cluster, unique_id):
    def train(fault, python, kind):
        """Return the fetched folder `out`."""
        job = unique_id()
        control, command = cluster.shared / job, [python, resuming.PROGRAM, kind, SHARED / job]
        resuming.interrupt(partial(cluster.run_in, DISK / job), job, fault, control, ["--nodes", "2"], command)
        assert {mark.read_text() for mark in control.glob("*.stopped")} == {"small", "big"}
        outputs = cluster.server.host.disk / job / "outputs" / job / "task"
        assert [each.name for each in outputs.iterdir()] == ["out"]
        return outputs / "out"

    return train


@pytest.mark.parametrize("fault", resuming.FAULTS)
def test_a_gang_on_two_machines_goes_on_from_its_checkpoint(train, fault):
    resuming.assert_plain_result(train(fault, sys.executable, "plain"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ddp", "trainer"])
def test_a_killed_gang_on_two_machines_ends_with_the_weights_of_an_uninterrupted_run(train, tmp_path, kind):
    reference = resuming.train_under_torchrun(kind, tmp_path / "reference", PYTHON)
    resuming.assert_same_training(kind, train("kill", PYTHON, kind), reference)
