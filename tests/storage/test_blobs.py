import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from batchyard.model.errors import BatchError
from batchyard.storage import Storage
from batchyard.storage.blobs import ABANDONED_SECONDS
from batchyard.storage.contents import key_of
from batchyard.storage.records import Block, BlockSource, Properties
from tests.storage.builders import TEXT, put, read, stage
from tests.transfer.builders import write_tree

LATEST = BlockSource.LATEST


@pytest.fixture
def storage(tmp_path):
    made = Storage(tmp_path / "storage")
    made.blobs.create_container("box")
    return made


def listed(storage, prefix="", delimiter="", limit=5000):
    names, start = [], ""
    while start is not None:
        page = storage.blobs.page("box", prefix, delimiter, start, limit)
        assert len(page.entries) == limit or page.resume is None
        names, start = names + [getattr(each, "name", each) for each in page.entries], page.resume
    return names


def refusal(call, *arguments):
    with pytest.raises(BatchError) as caught:
        call(*arguments)
    return caught.value.code


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


NAMES = st.text("a-/.0", min_size=1, max_size=5)


@pytest.mark.slow
@settings(deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(NAMES | st.sampled_from(["a", "a/a", "a/a/a", "a/0"]), st.booleans()), max_size=14),
    st.text("a-/", max_size=2),
    st.sampled_from(["", "/", "-", "a/"]),
    st.integers(1, 4),
)
def test_a_container_behaves_as_a_sorted_dictionary(steps, prefix, delimiter, limit):
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr("batchyard.storage.folder_cache._FEWEST_NAMES", 1)
        patch.setattr("batchyard.storage.folder_cache._KERNEL_TICK", 0)
        storage, model = Storage(Path(directory)), {}
        storage.blobs.create_container("box")
        for number, (name, deletes) in enumerate(steps):
            if deletes and name in model:
                storage.blobs.delete("box", name)
                del model[name]
            else:
                model[name] = (b"%d" % number, TEXT if number % 2 else Properties())
                put(storage, name, *model[name])
            assert listed(storage) == sorted(model)
        rests = [name.removeprefix(prefix) for name in model if name.startswith(prefix)]
        expected = {prefix + ("".join(rest.partition(delimiter)[:2]) if delimiter else rest) for rest in rests}
        for each in (storage, Storage(Path(directory))):
            assert listed(each, prefix, delimiter, limit) == sorted(expected)
            assert {name: read(each, name) for name in model} == model


@pytest.mark.parametrize("name", ["../../out", "/etc/x", "a//b", "a/", ".", "x" * 300, "é" * 1024, "a/" * 400 + "b"])
def test_a_name_that_no_tree_can_hold_is_a_blob_like_any_other(storage, tmp_path, name):
    put(storage, name, b"1", TEXT)
    assert (listed(storage), read(storage, name)) == ([name], (b"1", TEXT))
    assert not files(tmp_path / "storage/containers")
    storage.blobs.delete("box", name)
    assert files(tmp_path) == ["container.json"]


@pytest.mark.parametrize("name", ["", "a\0", "x" * 1025, "\udc80"])
def test_a_name_that_is_no_name_is_refused(storage, name):
    assert refusal(put, storage, name) == "InvalidUri"


def test_a_mount_shows_the_folder_where_a_blob_or_a_marker_has_its_name(storage):
    folder = storage.blobs.mount("box")
    put(storage, "a", b"1", TEXT)
    put(storage, "a/b")
    put(storage, "marked", b"", Properties(metadata={"hdi_isfolder": "true"}))
    write_tree(folder, {"marked/c": b""})
    assert (folder / "a/b").read_bytes() == b"data"
    assert (listed(storage), read(storage, "a")) == (["a", "a/b", "marked", "marked/c"], (b"1", TEXT))


class Crash(BaseException):
    pass


@pytest.mark.parametrize("name", ["in/a", "odd//a"])
@pytest.mark.parametrize("new", [Properties(), Properties(content_type="new")])
def test_a_crash_at_any_step_leaves_the_old_blob_or_the_new_each_with_its_properties(tmp_path, monkeypatch, name, new):
    outcomes = []
    for step in count():
        storage, calls = Storage(tmp_path / str(step)), count()
        storage.blobs.create_container("box")
        put(storage, name, b"old", TEXT)

        def crashing(call, step=step, calls=calls):
            def wrapper(*arguments, **keywords):
                if next(calls) >= step:
                    raise Crash
                return call(*arguments, **keywords)

            return wrapper

        with monkeypatch.context() as patch, suppress(Crash):
            for call in ("fsync", "replace", "unlink"):
                patch.setattr(os, call, crashing(getattr(os, call)))
            put(storage, name, b"new", new)
            break
        outcomes.append(read(Storage(tmp_path / str(step)), name))
    changed = outcomes.index((b"new", new))
    assert changed > 0
    assert outcomes == [(b"old", TEXT)] * changed + [(b"new", new)] * (len(outcomes) - changed)


def test_data_and_properties_are_synced_before_the_blob_appears_and_its_folders_after(storage, tmp_path, monkeypatch):
    synced, fsync, target = [], os.fsync, tmp_path / "storage/containers/box/in/a"
    monkeypatch.setattr(
        os, "fsync", lambda file: (synced.append((os.fstat(file).st_ino, target.exists())), fsync(file))
    )
    put(storage, "in/a", b"1", TEXT)
    [record] = (tmp_path / "storage/details/box/properties").iterdir()
    assert {(path.stat().st_ino, False) for path in (target, record, record.parent, target.parents[1])} <= set(synced)
    assert (target.parent.stat().st_ino, True) in synced


def test_properties_that_a_crash_tore_are_no_obstacle(storage, tmp_path):
    write_tree(tmp_path / "storage", {f"details/box/properties/{key_of('a')}": b'{"na', "containers/box/a": b"1"})
    assert read(storage, "a") == (b"1", Properties())
    put(storage, "a", b"2", TEXT)
    assert read(storage, "a") == (b"2", TEXT)


def test_of_writers_with_one_condition_only_one_succeeds(storage):
    etag, ready = put(storage, "a").etag, threading.Barrier(6)

    def unchanged(blob):
        if blob.etag != etag:
            raise BatchError("ConditionNotMet")

    def write(data):
        ready.wait()
        with suppress(BatchError):
            put(storage, "a", data, TEXT, unchanged)
            return data

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(write, [b"%d" % number for number in range(6)]))
    assert read(storage, "a") == (winner, TEXT)


def test_new_properties_change_the_etag_and_keep_the_rest(storage):
    old = put(storage, "a", b"1", TEXT)
    new = storage.blobs.update("box", "a", lambda properties: replace(properties, metadata={}))
    assert new == storage.blobs.get("box", "a")
    assert (new.created, new.properties) == (old.created, Properties(content_type="text/plain"))
    assert new.etag != old.etag


def test_a_file_that_a_task_changes_has_a_new_etag_and_no_stale_properties_and_its_copy_stays(storage):
    folder, old = storage.blobs.mount("box"), put(storage, "a", b"1", TEXT)
    with storage.blobs.open("box", "a")[1] as source:
        storage.blobs.copy("box", "copy", source, TEXT)
    (folder / "a").write_bytes(b"2")
    assert (read(storage, "a"), read(storage, "copy")) == ((b"2", Properties()), (b"1", TEXT))
    assert storage.blobs.get("box", "a").etag != old.etag


def test_links_and_pipes_are_no_blobs_and_lead_nowhere(storage, tmp_path):
    folder = storage.blobs.mount("box")
    write_tree(tmp_path, {"outside/secret": b"secret"})
    (folder / "folder").symlink_to(tmp_path / "outside")
    (folder / "file").symlink_to(tmp_path / "outside/secret")
    os.mkfifo(folder / "pipe")
    Path(os.fsdecode(bytes(folder) + b"/\xff")).touch()
    assert listed(storage) == listed(storage, "folder/") == []
    names = ["file", "folder/secret", "pipe"]
    for name in names:
        assert refusal(read, storage, name) == refusal(storage.blobs.delete, "box", name) == "BlobNotFound"
        put(storage, name)
    assert listed(storage) == names
    storage.blobs.delete_container("box")
    assert (tmp_path / "outside/secret").read_bytes() == b"secret"


def test_what_is_stored_is_as_open_as_its_container(storage):
    folder = storage.blobs.mount("box")
    folder.chmod(0o777)
    put(storage, "in/a")
    assert [(folder / name).stat().st_mode & 0o777 for name in ("in", "in/a")] == [0o777, 0o666]


def test_a_large_folder_is_read_once_and_again_only_after_a_task_changes_it(storage, tmp_path, monkeypatch):
    folder, scans, scandir, now = tmp_path / "storage/containers/box", [], os.scandir, time.time_ns
    write_tree(folder, {f"{number:03}": b"" for number in range(200)})
    monkeypatch.setattr(time, "time_ns", lambda: now() + 3 * 10**9)
    monkeypatch.setattr(os, "scandir", lambda path: (scans.append(path), scandir(path))[1])
    assert len(listed(storage, limit=7)) == 200
    put(storage, "new")
    storage.blobs.delete("box", "199")
    assert (listed(storage, "19", "/")[-1], listed(storage, "n"), len(scans)) == ("198", ["new"], 1)
    monkeypatch.undo()
    storage.blobs.mount("box")
    for number in range(20):
        put(storage, f"server-{number}")
        (folder / f"task-{number}").touch()
        assert len(listed(storage, "task-")) == number + 1


def test_blocks_are_joined_in_the_order_of_the_list_and_can_be_used_again(storage, tmp_path):
    for block_id in "ba":
        stage(storage, "x", block_id, block_id.encode() * 2)
    assert (listed(storage), storage.blobs.block_list("box", "x").uncommitted) == ([], [Block("b", 2), Block("a", 2)])
    assert refusal(stage, storage, "x", "longer", b"") == "InvalidBlobOrBlock"
    storage = Storage(tmp_path / "storage")
    storage.blobs.commit_blocks("box", "x", [(LATEST, each) for each in "aba"], TEXT)
    assert read(storage, "x") == (b"aabbaa", TEXT)
    assert refusal(storage.blobs.commit_blocks, "box", "x", [(BlockSource.UNCOMMITTED, "a")]) == "InvalidBlockList"
    stage(storage, "x", "b", b"B")
    storage.blobs.commit_blocks("box", "x", [(BlockSource.COMMITTED, "b"), (LATEST, "b"), (LATEST, "a")])
    assert read(storage, "x")[0] == b"bbBaa"
    assert not files(tmp_path / "storage/details/box/blocks")


def test_of_two_writers_of_blocks_the_last_wins(storage):
    for block_id in ("a1", "b1", "a2", "b2"):
        stage(storage, "x", block_id, block_id.encode())
    storage.blobs.commit_blocks("box", "x", [(LATEST, "a1"), (LATEST, "a2")])
    assert storage.blobs.block_list("box", "x").uncommitted == []
    storage.blobs.commit_blocks("box", "x", [(LATEST, "b1"), (LATEST, "b2")])
    assert read(storage, "x")[0] == b"b1b2"


def test_a_block_that_a_commit_passed_over_does_not_come_back_as_the_latest(storage):
    stage(storage, "x", "a", b"kept")
    storage.blobs.commit_blocks("box", "x", [(LATEST, "a")])
    stage(storage, "x", "a", b"abandoned")
    storage.blobs.commit_blocks("box", "x", [(BlockSource.COMMITTED, "a")])
    storage.blobs.commit_blocks("box", "x", [(LATEST, "a")])
    assert read(storage, "x")[0] == b"kept"


def test_a_mounted_container_that_is_deleted_and_made_again_keeps_the_folders_that_tasks_write_in(storage, tmp_path):
    folder = storage.blobs.mount("box")
    storage.blobs.delete_container("box")
    storage.blobs.sweep(time.time())
    storage = Storage(tmp_path / "storage")
    storage.blobs.create_container("box")
    write_tree(folder, {"results/first": b""})
    storage.blobs.delete("box", "results/first")
    assert (folder / "results").is_dir()


def test_a_sweep_after_a_restart_clears_what_is_abandoned_and_nothing_else(storage, tmp_path):
    stage(storage, "x", "a", b"1")
    put(storage, "kept", b"1", TEXT)
    put(storage, "gone", b"1", TEXT)
    (storage.blobs.mount("box") / "gone").unlink()
    write_tree(tmp_path / "storage", {"deleted/1/half": b"", "details/cut-short/aside/half": b""})
    storage = Storage(tmp_path / "storage")
    storage.blobs.sweep(time.time() + ABANDONED_SECONDS - 60)
    assert storage.blobs.block_list("box", "x").uncommitted == [Block("a", 1)]
    storage.blobs.sweep(time.time() + ABANDONED_SECONDS + 60)
    assert read(storage, "kept") == (b"1", TEXT)
    assert files(tmp_path) == sorted(
        ["container.json", "box", "kept", *os.listdir(tmp_path / "storage/details/box/properties")]
    )
    assert len(files(tmp_path)) == 4


def test_a_container_outlasts_its_blobs_and_comes_back_empty_after_a_deletion(storage, tmp_path):
    put(storage, "in/a")
    storage.blobs.delete("box", "in/a")
    described = storage.blobs.set_container_metadata("BOX", {"a": "b"})
    assert Storage(tmp_path / "storage").blobs.containers() == [described]
    assert refusal(storage.blobs.create_container, "box") == "ContainerAlreadyExists"
    put(storage, "odd//")
    stage(storage, "x", "a", b"1")
    storage.blobs.delete_container("box")
    assert (files(tmp_path), refusal(put, storage, "a")) == ([], "ContainerNotFound")
    assert (storage.blobs.create_container("box").metadata, listed(storage)) == ({}, [])


def test_the_files_of_an_earlier_release_are_blobs_but_batchyards_own_are_not(tmp_path):
    write_tree(tmp_path / "containers", {"a/x": b"1", "my_data/in/y": b"22", "batchyard-outputs/job/z": b""})
    blobs = Storage(tmp_path).blobs
    assert [container.name for container in blobs.containers()] == ["a", "my_data"]
    assert [(blob.name, blob.size) for blob in blobs.page("My_Data").entries] == [("in/y", 2)]
    for call in (blobs.page, blobs.mount, blobs.create_container, blobs.delete_container, blobs.container):
        assert refusal(call, "Batchyard-Outputs") == "Forbidden"
    assert refusal(blobs.open, "a", "../batchyard-outputs/job/z") == "BlobNotFound"
