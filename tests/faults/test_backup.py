import io
import itertools
import stat
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.server.backup import BackupError, back_up
from batchyard.store.database import Database
from tests.faults.yard import STORAGE, TASKS, Yard, command, complaint
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


def package():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("word", "packaged")
    return content.getvalue()


def keep_writing(yard, acknowledged, enough):
    """Tasks in pairs that are added together, and a file that is always of one byte throughout."""
    for number in itertools.count():
        pair = [{"id": f"{number}-{half}", "commandLine": "true"} for half in "ab"]
        assert yard.request("POST", "/jobs/queue/addtaskcollection", {"value": pair}).status == 200
        acknowledged.append(number)
        assert yard.request("PUT", f"{STORAGE}/box/deep/busy", bytes([number % 256]) * 100_000).status == 201
        if enough.wait(0.01):
            return


def test_a_copy_made_under_load_starts_and_works_beside_the_original(yard, tmp_path):
    yard.create("/jobs", id="queue", poolInfo={"poolId": "absent"})
    assert yard.request("PUT", "/batchyard/v1/applications/tool/versions/1", package()).status == 201
    yard.add("done")
    yard.ended("done")
    held, agent = yard.add_held("held"), yard.agent()
    acknowledged, enough, copy = [], threading.Event(), tmp_path / "copy"
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(keep_writing, yard, acknowledged, enough)
        try:
            before = wait_for(lambda: len(acknowledged) > 3 and len(acknowledged))
            backup = command("backup", copy, data=yard.server.data)
            assert (backup.communicate()[1], backup.returncode) == (b"", 0)
        finally:
            enough.set()
        writing.result()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (copy, *copy.rglob("*"))} == {0o700, 0o600}

    with ServerProcess(copy) as second:
        twin = Yard(second)
        assert second.key == yard.server.key
        active = twin.read("/jobs/queue/taskcounts")["taskCounts"]["active"]
        assert active >= 2 * before
        assert twin.get(f"/jobs/queue/tasks/{active // 2 - 1}-b").status == 200
        assert twin.get(f"/jobs/queue/tasks/{active // 2}-a").status == 404
        busy = twin.get(f"{STORAGE}/box/deep/busy").content
        assert busy == busy[:1] * 100_000
        assert twin.get(f"{TASKS}/done/files/stdout.txt").json["code"] == "TaskFilesUnavailable"

        uses = [{"applicationId": "tool", "version": "1"}]
        twin.add("new", 'cat "$AZ_BATCH_APP_PACKAGE_tool_1/word"', applicationPackageReferences=uses)
        twin.assert_ran_once("new")
        assert twin.get(f"{TASKS}/new/files/stdout.txt").content == b"packaged"
        wait_for(lambda: len(twin.runs("held")) == 2)
        assert twin.read(f"{TASKS}/held")["executionInfo"]["retryCount"] == 0

    assert is_alive(held)
    assert yard.agent() == agent
    yard.release()
    assert (yard.ended("held")["exitCode"], yard.ended("held")["requeueCount"]) == (0, 0)
    assert len(yard.runs("done")) == 1


@pytest.fixture
def data(tmp_path):
    data = DataDirectory(tmp_path / "data")
    data.path.mkdir()
    Database(data.database).close()
    return data


@pytest.mark.parametrize(
    ("target", "words"),
    [("taken", "exists already"), ("absent/copy", "does not exist"), ("data/copy", "inside the data directory")],
)
def test_a_bad_place_is_refused(data, tmp_path, target, words):
    (tmp_path / "taken").mkdir()
    with pytest.raises(BackupError, match=words):
        back_up(data, tmp_path / target)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["batchyard.db", "data", "taken"]


def test_a_folder_that_is_no_data_directory_is_refused(tmp_path):
    with pytest.raises(BackupError, match="holds no database"):
        back_up(DataDirectory(tmp_path), tmp_path / "copy")


def test_a_damaged_database_leaves_no_copy(data, tmp_path):
    data.database.write_bytes(data.database.read_bytes()[:-1024] + b"\xff" * 1024)
    assert f"{data.database} is damaged" in complaint("backup", tmp_path / "copy", data=data.path)
    assert list(tmp_path.iterdir()) == [data.path]
