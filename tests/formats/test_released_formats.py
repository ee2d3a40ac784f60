"""Each archive here is a data directory that a release wrote. They are never changed."""

import json
import subprocess
import sys

import pytest

from batchyard.store.schema import MIGRATIONS
from tests.api.raw import Api
from tests.formats.released import unpack
from tests.formats.sample import STORED, TASKS, replies
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


def as_far_as(new, old):
    """A release may add properties."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: as_far_as(value, old[name]) for name, value in new.items() if name in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_far_as, new, old))
    return new


def unpacked(name, folder):
    return ServerProcess(unpack(name, folder))


def batchyard(server, *arguments):
    command = [sys.executable, "-m", "batchyard", *arguments, "--data", str(server.data)]
    return subprocess.run(command, cwd=server.data.parent, capture_output=True, text=True, timeout=90)


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_released_data_directory_opens_whole_and_its_work_goes_on(tmp_path, version):
    with unpacked(f"version-{version}", tmp_path) as server:
        recorded = json.loads((tmp_path / "replies.json").read_text())
        api = Api(server)
        assert as_far_as(replies(api, recorded), recorded) == recorded
        assert api.listed(TASKS, {"$filter": "executionInfo/result eq 'failure'"}) == ["Bad"]
        assert api.listed(TASKS, {"$filter": "state eq 'active'"}) == ["waiting"]
        assert api.get(STORED).content == b"stored"
        assert api.get(f"{TASKS}/1/files/stdout.txt").content == b"kept\n"

        api.create(TASKS, id="later", commandLine="true")
        assert api.wait_until(f"{TASKS}/waiting", "completed")["executionInfo"]["result"] == "success"


@pytest.mark.slow
def test_a_job_of_the_second_formats_run_keeps_its_pool_logs_and_outputs(tmp_path):
    """`fit` was a detached sweep with a shipped folder and outputs, whose second task failed."""
    with unpacked("version-2-run", tmp_path) as server:
        api = Api(server)
        assert (api.listed("/jobs"), api.listed("/pools")) == (["fit", "hello"], ["detached-1x2"])
        assert batchyard(server, "logs", "fit", "fit-1").stdout == "fitting 1\n"
        assert api.request("DELETE", "/jobs/fit").refusal == (409, "OutputsNotFetched")

        assert api.request("POST", "/batchyard/v1/jobs/fit/retry", {}).json == {"retried": 1}
        api.wait_until("/jobs/fit", "completed")
        assert batchyard(server, "logs", "fit", "fit-2").stdout == "fitting 2\n"
        assert batchyard(server, "outputs", "fit").returncode == 0
        fetched = {path.parent.name: path.read_text() for path in tmp_path.glob("outputs/fit/*/result.txt")}
        assert fetched == {"fit-1": "result 1\n", "fit-2": "result 2\n"}

        assert api.request("DELETE", "/jobs/fit").status == 202
        wait_for(lambda: not [*server.data.glob("storage/**/result.txt"), *server.data.glob("storage/**/*.zip")])


@pytest.mark.slow
@pytest.mark.parametrize("version", range(3, len(MIGRATIONS) + 1))
def test_a_job_of_run_keeps_its_logs_secrets_and_private_directory(tmp_path, version):
    with unpacked(f"version-{version}", tmp_path) as server:
        api = Api(server)
        assert api.request("POST", "/batchyard/v1/jobs/run/retry", {}).json == {"retried": 1}
        assert api.wait_until("/jobs/run/tasks/count", "completed")["executionInfo"]["result"] == "success"
        assert [batchyard(server, "logs", "run", "count", "--try", n).stdout for n in "123"] == ["1\n", "2\n", "3\n"]
        assert batchyard(server, "outputs", "run").returncode == 0
        assert (tmp_path / "outputs/run/count/tries").read_text() == "tried\n" * 3
