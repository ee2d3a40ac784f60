"""Each archive here is a data directory that a release wrote. They are never changed."""

import json
import tarfile
from pathlib import Path

import pytest

from batchyard.store.schema import MIGRATIONS
from tests.api.raw import Api
from tests.formats.sample import STORED, TASKS, replies
from tests.support.server import ServerProcess


def as_far_as(new, old):
    """A release may add properties."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: as_far_as(value, old[name]) for name, value in new.items() if name in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_far_as, new, old))
    return new


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_released_data_directory_opens_whole_and_its_work_goes_on(tmp_path, version):
    with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    recorded = json.loads((tmp_path / "replies.json").read_text())
    with ServerProcess(tmp_path / "data") as server:
        api = Api(server)
        assert as_far_as(replies(api), recorded) == recorded
        assert api.listed(TASKS, {"$filter": "executionInfo/result eq 'failure'"}) == ["Bad"]
        assert api.listed(TASKS, {"$filter": "state eq 'active'"}) == ["waiting"]
        assert api.get(STORED).content == b"stored"
        assert api.get(f"{TASKS}/1/files/stdout.txt").content == b"kept\n"

        api.create(TASKS, id="later", commandLine="true")
        assert api.wait_until(f"{TASKS}/waiting", "completed")["executionInfo"]["result"] == "success"
