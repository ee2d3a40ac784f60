"""`batchyard stacks`, and what `run` and `why` say of a gang that hangs."""

import json
import shlex
import sys

import pytest

from batchyard.cli.status import stacks
from tests.support.waiting import wait_for

TRAIN = """\
import os, threading, time
def load_batch():
    time.sleep(600)
if os.environ.get("BATCHYARD_RANK", "2") == "2":
    load_batch()
threading.Event().wait()
"""
SUMMARY = (
    "/job:worker/task:0 and /job:worker/task:1 are in wait at train.py:6; "
    "/job:worker/task:2 is in load_batch at train.py:3."
)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    return [sys.executable, str(tmp_path / "train.py")]


def test_a_plain_task_has_a_stack_while_it_runs(quick, yard, command):
    job = yard.job({"id": "fit", "commandLine": shlex.join(command)})
    wait_for(lambda: quick("stacks", job).stdout.startswith("Task fit is in load_batch at train.py:3.\n"))
    (member,) = json.loads(quick("stacks", job, "fit", "--json").stdout)["members"]
    assert member["stacks"]["processes"][0]["frames"][0] == {"function": "load_batch", "file": command[1], "line": 3}
    yard.end(job)
    refused = quick("stacks", job, "fit")
    assert (refused.returncode, "completed" in refused.stderr) == (1, True)


def test_a_silent_gang_goes_on_and_is_shown_once_its_silence_is_long(quick, yard, api, command, monkeypatch):
    gang = {"roles": [{"name": "worker", "numTasks": 3}]}
    job = yard.job({"id": "train", "commandLine": shlex.join(command), "gang": gang}, pool=yard.pool(3))
    wait_for(lambda: quick("stacks", job).stdout.startswith(SUMMARY))
    assert "no output" not in quick("why", job).stdout
    for name in ("WHY_SECONDS", "RUN_SECONDS", "_SECONDS_BETWEEN_LOOKS"):
        monkeypatch.setattr(stacks, name, 0)
    assert SUMMARY in quick("why", job).stdout
    assert SUMMARY in quick("why", job, "train").stdout
    said = []
    watch = stacks.SilenceWatch(api, job, said.append)
    watch.look()
    watch.look()
    assert [SUMMARY in words for words in said] == [True]
    assert api.get(f"/jobs/{job}/tasks/train")["state"] == "running"


@pytest.mark.slow
def test_a_stall_names_the_odd_member_and_keeps_the_stacks(cli, api, command, unique_id):
    job = unique_id()
    result = cli("run", "--name", job, "--gang", "3", "--stall-timeout", "3s", "--", *command)
    assert result.returncode == 1
    for report in (result.stderr, cli("why", job).stdout.decode()):
        assert SUMMARY in report
    (attempt,) = api.get(f"/batchyard/v1/jobs/{job}/tasks/task/tries")["value"]
    details = {each["name"]: each["value"] for each in attempt["failureInfo"]["details"]}
    assert details["Rank"] == "2"
    assert f"load_batch at {command[1]}:3" in details["Stacks"]


@pytest.mark.parametrize("flags", [["--stall-timeout", "1m"], ["--gang", "2", "--stall-timeout", "soon"]])
def test_a_bad_stall_timeout_is_refused_by_its_flag(cli, flags):
    result = cli("run", *flags, "--", "true")
    assert (result.returncode, "--stall-timeout" in result.stderr) == (2, True), result.stderr
