"""The benchmark at sizes too small to say anything about speed, so a target may be met or missed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.__main__ import PARTS

TINY = (
    "--no-peers --tasks 10 --rounds 1 --links 5 --queued 1000 --reads 1 --stored 150 --core-scale 0.001"
    " --rest 0.1 --doomed 20 --directories 5 --watch 0.05 --jobs 2"
    " --blob-megabytes 1 --blobs 3 --listed 100"
    " --command-rounds 1 --printing 10 --returning 3 --shipping 3 --shipped-files 5 --gathering 10 --following 1"
    " --starts 1 --swept 20 --completed 20"
)
COMMAND_SUBJECTS = {
    "starting": "`batchyard run -- true`: starts",
    "printing": "10 tasks that print a line: rate, to that of GNU parallel",
    "returning": "3 tasks that return a file: time, to that for a tenth",
    "shipping": "3 tasks with a folder of 5 files",
    "gathering": "A task that returns 10 files",
    "following": "A followed task that writes 1 MB",
    "sweep": "A sweep of 20",
    "history": "20 completed jobs",
}
OTHER_SUBJECTS = (
    "10 tasks on 2 slots",
    "10 tasks on 8 slots",
    "A chain of 5",
    "100 queued",
    "1,000 queued",
    "Restart with 150",
    "Cost of a placement",
    "Part in use while work waits",
    "Tasks of a long queue",
    "Distance of a share",
    "Idle server and agent",
    "A running task",
    "Blob transfers",
    "A page of 100 blobs",
    "Terminating 20 queued",
    "Deleting 20 queued",
    "Deleting 20 finished",
    "20 tasks run and deleted",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "subjects"),
    [
        pytest.param(list(COMMAND_SUBJECTS), COMMAND_SUBJECTS.values(), id="commands"),
        pytest.param([name for name in PARTS if name not in COMMAND_SUBJECTS], OTHER_SUBJECTS, id="others"),
    ],
)
def test_every_part_gives_verdicts_and_the_exit_status_follows_them(tmp_path, parts, subjects):
    run = subprocess.run(
        [sys.executable, "-m", "bench", *parts, *TINY.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    verdicts = re.findall(r"^\| (.+) \| (met|MISSED) \|$", run.stdout, re.MULTILINE)
    assert [subject for subject in subjects if not any(row.startswith(subject) for row, _ in verdicts)] == [], (
        run.stderr
    )
    assert run.returncode == any(verdict == "MISSED" for _, verdict in verdicts), run.stderr
