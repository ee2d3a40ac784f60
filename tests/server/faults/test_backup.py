import io
import itertools
import os
import signal
import stat
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.model.records import Counters
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.store import Changes
from batchyard.server.backup import BackupError, back_up, back_up_before_migration
from batchyard.storage import Storage
from batchyard.storage.tree import open_plain
from batchyard.store.backup import copy_database
from batchyard.store.database import Database
from tests.server.faults.yard import STORAGE, TASKS, Yard, command, error_from
from tests.storage.builders import TEXT, put, read, stage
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


@pytest.mark.slow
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
    data.ensure_key()
    Database(data.database).close()
    return data


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("taken", "exists already"),
        ("absent/copy", "does not exist"),
        ("data/copy", "inside the data directory"),
        pytest.param("n" * 300, r"too long \(.*/nnn", id="long name"),
    ],
)
def test_a_bad_place_is_refused(data, tmp_path, target, words):
    (tmp_path / "taken").mkdir()
    with pytest.raises(BackupError, match=words):
        back_up(data, tmp_path / target)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["batchyard.db", "data", "key", "taken"]


def test_a_folder_that_is_no_data_directory_is_refused(tmp_path):
    with pytest.raises(BackupError, match="holds no database"):
        back_up(DataDirectory(tmp_path), tmp_path / "copy")


@pytest.mark.parametrize(("key", "words"), [(None, "is missing"), (b"\n", "is empty"), (b"\xff?", "is not base64")])
def test_a_directory_without_its_key_leaves_no_copy(data, tmp_path, key, words):
    data.key_file.unlink()
    if key is not None:
        data.key_file.write_bytes(key)
    with pytest.raises(BackupError, match=f"/key, {words}. Put it back"):
        back_up(data, tmp_path / "copy")
    assert list(tmp_path.iterdir()) == [data.path]


def test_a_damaged_database_leaves_no_copy(data, tmp_path):
    data.database.write_bytes(data.database.read_bytes()[:-1024] + b"\xff" * 1024)
    assert f"{data.database} is damaged" in error_from("backup", tmp_path / "copy", data=data.path)
    assert list(tmp_path.iterdir()) == [data.path]


def test_the_home_of_an_unknown_user_is_a_folder_that_does_not_exist(data):
    assert "~no-such-user does not exist" in error_from("backup", "~no-such-user/copy", data=data.path)


@pytest.fixture
def other_disk(data, tmp_path):
    (tmp_path / "disk").mkdir()
    (data.path / "storage/containers").mkdir(parents=True)
    (data.path / "storage/containers/big").symlink_to(tmp_path / "disk")
    return tmp_path / "disk"


def test_a_linked_container_is_copied(data, other_disk, tmp_path):
    (other_disk / "file").write_text("kept")
    back_up(data, tmp_path / "copy")
    (other_disk / "file").unlink()
    assert (tmp_path / "copy/storage/containers/big/file").read_text() == "kept"


@pytest.mark.parametrize("before_migration", [False, True])
def test_a_copy_has_containers_properties_odd_names_and_blocks(data, tmp_path, before_migration):
    storage = Storage(data.path / "storage")
    storage.blobs.create_container("empty", {"a": "b"})
    storage.blobs.create_container("box")
    for name in ("a", "a/b", "../c"):
        put(storage, name, name.encode(), TEXT)
    stage(storage, "large", "1", b"block")
    if before_migration:
        target = back_up_before_migration(data, 2)
    else:
        back_up(data, target := tmp_path / "copy")
    copy = Storage(target / "storage")
    assert copy.blobs.containers() == storage.blobs.containers()
    assert copy.blobs.page("box") == storage.blobs.page("box")
    assert [read(copy, name) for name in ("a", "a/b", "../c")] == [(b"a", TEXT), (b"a/b", TEXT), (b"../c", TEXT)]
    assert copy.blobs.block_list("box", "large") == storage.blobs.block_list("box", "large")


@pytest.mark.parametrize("place", ["storage/containers/box", "mounts/share"])
def test_a_write_in_place_leaves_the_backup_before_a_migration_as_it_was(data, place):
    (data.path / place).mkdir(parents=True)
    (data.path / place / "file").write_text("before")
    target = back_up_before_migration(data, 2)
    (data.path / place / "file").write_text("after")
    assert (target / place / "file").read_text() == "before"


@pytest.mark.parametrize("place", [f"storage/containers/{OUTPUTS_CONTAINER}", "storage/packages"])
def test_outputs_and_packages_take_no_room_in_the_backup_before_a_migration(data, place):
    (data.path / place).mkdir(parents=True)
    (data.path / place / "file").write_text("large")
    assert (back_up_before_migration(data, 2) / place / "file").samefile(data.path / place / "file")


def test_a_blob_that_is_replaced_during_the_copy_keeps_its_properties(data, tmp_path, monkeypatch):
    storage, versions = Storage(data.path / "storage"), iter([b"2", b"3"])
    storage.blobs.create_container("box")
    put(storage, "a", b"1", TEXT)

    def open_and_replace(name, folder):
        file = open_plain(name, folder)
        for version in versions:
            put(storage, "a", version, TEXT)
        return file

    monkeypatch.setattr("batchyard.server.backup.open_plain", open_and_replace)
    back_up(data, tmp_path / "copy")
    assert read(Storage(tmp_path / "copy/storage"), "a") == (b"3", TEXT)


@pytest.mark.parametrize("place", ["storage/containers/box", "mounts/share"])
def test_what_tasks_leave_in_a_mount_is_copied_without_following_links(data, tmp_path, place):
    folder, links = data.path / place, {"up": "/", "file": str(data.database), "nowhere": "absent"}
    (folder / "empty").mkdir(parents=True)
    (folder / "tool").touch(0o755)
    os.mkfifo(folder / "pipe")
    for name, link in links.items():
        (folder / name).symlink_to(link)
    back_up(data, tmp_path / "copy")
    copy = tmp_path / "copy" / place
    assert set(os.listdir(copy)) == {"empty", "tool", *links}
    assert {name: os.readlink(copy / name) for name in links} == links
    assert os.access(copy / "tool", os.X_OK)


def test_a_copy_into_a_linked_container_is_refused(data, other_disk):
    with pytest.raises(BackupError, match="would lie inside"):
        back_up(data, other_disk / "copy")
    assert list(other_disk.iterdir()) == []


def test_a_link_to_a_disk_that_is_away_is_refused(data, other_disk, tmp_path):
    other_disk.rmdir()
    with pytest.raises(BackupError, match="big is a link to something that is not there"):
        back_up(data, tmp_path / "copy")


def test_commits_between_the_steps_of_a_copy_do_not_reach_it(data, tmp_path, monkeypatch):
    keys = iter(range(1, 6))

    def commit(_descriptor):
        for key in itertools.islice(keys, 1):
            database.write(Changes(counters=Counters(last_key=key)))
            database.commit()

    monkeypatch.setattr("batchyard.store.backup._PAGES_PER_STEP", 2)
    monkeypatch.setattr(os, "fsync", commit)
    with closing(Database(data.database)) as database:
        copy_database(data.database, tmp_path / "copy.db")
        assert database.counters().last_key == 5
    with closing(Database(tmp_path / "copy.db")) as copy:
        assert copy.counters().last_key == 0


def test_a_package_that_is_removed_just_after_the_snapshot_is_kept(data, tmp_path, monkeypatch):
    stored = data.path / "storage/packages/one"
    stored.parent.mkdir(parents=True)
    stored.write_bytes(b"zip")

    def copy_and_remove(source, target):
        copy_database(source, target)
        stored.unlink()

    monkeypatch.setattr("batchyard.server.backup.copy_database", copy_and_remove)
    back_up(data, tmp_path / "copy")
    assert (tmp_path / "copy/storage/packages/one").read_bytes() == b"zip"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft(data, tmp_path, number):
    # Opening a pipe that has no writer holds the backup at its last step.
    os.mkfifo(data.engine_file)
    inherited = signal.signal(number, signal.SIG_DFL)
    backup = command("backup", tmp_path / "copy", data=data.path)
    signal.signal(number, inherited)
    wait_for(lambda: list(tmp_path.glob(".batchyard-backup-*/batchyard.db")))
    backup.send_signal(number)
    backup.communicate()
    assert backup.returncode != 0
    assert list(tmp_path.iterdir()) == [data.path]
