"""Small outputs are stored in groups, and end up just as a commit of each would leave them."""

import errno
import os
import threading

import pytest

from batchyard.model.errors import BatchError
from batchyard.model.protocol.directories import Delivery, Entry, Kind
from batchyard.model.protocol.messages import Parcel, Store
from batchyard.model.records import FileTally
from batchyard.storage import Storage
from tests.support.folders import contents
from tests.support.waiting import wait_for

OUTPUTS = "containers/batchyard-outputs/job"


def delivery(task, files, folders=()):
    entries = [Entry(path=path, kind=Kind.FOLDER, mode=0o750, is_output=True) for path in folders]
    entries += (Entry(path=path, mode=0o640, size=len(data), is_output=True) for path, data in files.items())
    return Delivery(task=task, generation=0, rank=0, number=1, entries=tuple(entries), enclosed=files)


def store(task, files, folders=(), task_id=None):
    parcel = Parcel(files=FileTally(outputs=1), is_complete=True, delivery=delivery(task, files, folders))
    return Store(order=100 + task, outputs_folder="job", task_id=task_id or str(task), parcel=parcel)


def test_parcels_leave_what_commits_would(tmp_path):
    stores = [store(1, {"a": b"1", "d/e/f": b""}, ["d", "d/e"]), store(2, {}, ["empty"]), store(3, {"a": b"3"})]
    together, apart = Storage(tmp_path / "together"), Storage(tmp_path / "apart")
    assert together.outputs.store_first(stores) == {101, 102, 103}
    for each in stores:
        apart.outputs.receive("job", each.task_id, each.parcel.delivery)
    assert contents(tmp_path / "together") == contents(tmp_path / "apart")
    assert [entry.path for entry in together.outputs.entries("job", "1", 1)] == ["1/a", "1/d", "1/d/e", "1/d/e/f"]


def test_all_of_a_parcel_is_synced_before_it_has_its_name_and_a_group_shares_the_last_syncs(tmp_path, monkeypatch):
    storage, synced, fsync = Storage(tmp_path), [], os.fsync
    storage.outputs.store_first([store(9, {"a": b"9"})])

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, "incoming" in os.readlink(f"/proc/self/fd/{descriptor}")))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    storage.outputs.store_first([store(task, {"d/a": b"1"}) for task in (1, 2, 3)])
    top = tmp_path / OUTPUTS
    new = [
        path for name in ("[123]", "[123]/**/*") for above in (top, top / ".directories") for path in above.glob(name)
    ]
    assert sorted(synced[:-2]) == sorted((path.stat().st_ino, True) for path in new)
    assert synced[-2:] == [((top / ".directories").stat().st_ino, False), (top.stat().st_ino, False)]


def test_a_parcel_replaces_nothing_and_a_bad_one_stops_no_other(tmp_path):
    outputs = Storage(tmp_path).outputs
    outputs.store_first([store(1, {"a": b"deleted task's"})])
    stores = [store(2, {"a": b"new"}, task_id="1"), store(3, {"../a": b""}), store(4, {"a": b"4"})]
    assert outputs.store_first(stores) == {104}
    assert [(tmp_path / OUTPUTS / name).read_text() for name in ("1/a", "4/a")] == ["deleted task's", "4"]
    assert os.listdir(tmp_path / "incoming") == []


def test_outputs_that_arrive_after_their_job_s_removal_are_not_kept(tmp_path):
    outputs = Storage(tmp_path).outputs
    outputs.remove("job")
    outputs.store_first([store(1, {"a": b"1"})])
    assert not (tmp_path / OUTPUTS).exists()
    with pytest.raises(BatchError, match="deleted"):
        outputs.receive("job", "2", delivery(2, {"a": b"2"}))
    assert not (tmp_path / OUTPUTS).exists()


def test_a_job_s_removal_takes_what_was_being_written_meanwhile(tmp_path):
    outputs = Storage(tmp_path).outputs
    removal = threading.Thread(target=outputs.remove, args=["job"])

    def is_refused():
        try:
            with outputs.writing_to("job"):
                return False
        except BatchError:
            return True

    with outputs.writing_to("job"):
        removal.start()
        wait_for(is_refused)
        (tmp_path / OUTPUTS).mkdir(parents=True)
        (tmp_path / OUTPUTS / "late").touch()
    removal.join()
    assert not (tmp_path / OUTPUTS).exists()


@pytest.mark.parametrize("failing", ["0", "19"])
def test_no_file_of_a_group_is_stored_if_the_sync_of_any_fails(tmp_path, monkeypatch, failing):
    outputs, fsync = Storage(tmp_path).outputs, os.fsync

    def fail(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith(f"/101/{failing}"):
            raise OSError(errno.EIO, "Input/output error")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"):
        outputs.store_first([store(1, {str(number): b"1" for number in range(20)})])
    assert not (tmp_path / OUTPUTS).exists()


@pytest.mark.parametrize("step", range(5))
def test_a_full_disk_shows_no_part_of_a_parcel_and_a_commit_completes_it(tmp_path, monkeypatch, step):
    outputs, parcel, rename, calls = Storage(tmp_path).outputs, store(1, {"a": b"1", "b": b"2"}), os.rename, []

    def failing(call):
        def fail(*arguments):
            calls.append(call)
            if len(calls) > step:
                raise OSError(errno.ENOSPC, "No space left on device")
            return call(*arguments)

        return fail

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", failing(os.write))
        patch.setattr(os, "rename", failing(rename))
        with pytest.raises(BatchError) as refusal:
            outputs.store_first([parcel])
    assert (refusal.value.code, outputs.entries("job", "1", 1)) == ("StorageFull", [])
    outputs.receive("job", "1", parcel.parcel.delivery)
    assert contents(tmp_path / OUTPUTS / "1") == {"a": "1", "b": "2"}


def test_a_start_discards_half_written_parcels(tmp_path):
    (tmp_path / "incoming/group/101").mkdir(parents=True)
    (tmp_path / "incoming/group/101/a").touch()
    Storage(tmp_path)
    assert os.listdir(tmp_path / "incoming") == []


def test_a_task_s_first_files_get_their_names_in_one_step(tmp_path, monkeypatch):
    outputs, files, renames = Storage(tmp_path).outputs, {f"d/{n}": b"x" for n in range(20)}, []
    sent = delivery(1, files)
    outputs.receive("job", "1", Delivery(task=1, generation=0, rank=0, number=1, enclosed=files, has_more=True))
    for call in (os.rename, os.replace):
        monkeypatch.setattr(os, call.__name__, lambda *paths, call=call: renames.append(call(*paths)))
    outputs.commit("job", "1", sent.directory)
    assert (len(renames), len(contents(tmp_path / OUTPUTS / "1"))) == (2, 20)


def test_the_parcel_of_a_try_that_has_ended_is_not_stored(tmp_path):
    outputs, stores = Storage(tmp_path).outputs, [store(1, {"a": b"1"}), store(2, {"a": b"2"})]
    assert outputs.store_first(stores, lambda _: stores[1:]) == {102}
    assert outputs.task_ids("job") == ["2"]
