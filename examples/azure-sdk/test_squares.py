"""Run with `pytest` in this folder, after installing Batchyard, azure-batch and pytest."""

import subprocess
import sys
from datetime import timedelta

import pytest
import squares


def test_the_program_prints_the_squares_though_the_service_is_busy(batchyard):
    outage = batchyard.refuse(1, method="POST", path="/jobs")

    # It inherits the three variables, which the fixture has set.
    output = subprocess.check_output([sys.executable, squares.__file__, "2", "3", "4"], text=True)

    assert output == "4 9 16\n"
    assert outage.refused == ["POST /jobs"]


def test_it_gives_up_after_an_hour_without_nodes(batchyard):
    with squares.connect() as client:
        job_id = squares.submit(client, [2], nodes=0)

        batchyard.advance(timedelta(hours=1))

        with pytest.raises(TimeoutError):
            squares.collect(client, job_id)
        assert list(client.list_jobs()) == []
