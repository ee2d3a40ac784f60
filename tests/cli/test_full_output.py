"""Commands whose standard output cannot be written."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("line", ["batchyard schema", "batchyard --version", "batchyard.slurm sbatch --version"])
def test_a_full_disk_is_told_in_one_line(line, unbuffered):
    with open("/dev/full", "wb") as full:
        command, variables = [sys.executable, "-m", *line.split()], os.environ | {"PYTHONUNBUFFERED": unbuffered}
        result = subprocess.run(command, env=variables, stdout=full, stderr=subprocess.PIPE, text=True)
    (message,) = result.stderr.splitlines()
    assert message.endswith("the output could not be written: No space left on device")
    assert result.returncode == 1
