"""A gang on one machine goes on from its checkpoint, whatever interrupted it."""

import sys
from itertools import product

import pytest

from tests.support.resuming import FAULTS, PROGRAM, assert_plain_result, interrupt

PLACES = {
    "in place": [],
    "private": ["--output", "out"],
    "two nodes": ["--output", "out", "--nodes", "2"],
}


@pytest.mark.slow
@pytest.mark.parametrize(("place", "fault"), [*product(("in place", "private"), FAULTS), ("two nodes", "kill")])
def test_a_gang_goes_on_from_its_checkpoint(cli, unique_id, tmp_path, tmp_path_factory, place, fault):
    job = unique_id()
    control = tmp_path_factory.getbasetemp() / job
    interrupt(cli, job, fault, control, PLACES[place], [sys.executable, PROGRAM, "plain", control])
    assert_plain_result(tmp_path / "out" if place == "in place" else tmp_path / "outputs" / job / "task/out")
