import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.storage import Storage
from tests.transfer.builders import write_tree


def put(storage, name):
    with closing(storage.inbox.begin()) as draft:
        draft.write(b"data")
        storage.containers.put("box", name, draft)


# "-" sorts before the slash, and "0" after it.
NAMES = ["a-", "a/-", "a/0/a", "a/a", "a/a-/a", "a0", "aa/a", "é"]


@settings(deadline=None)
@given(st.text("a-/0", max_size=3), st.text("a-/0", max_size=5), st.integers(1, 9))
def test_a_listing_is_the_sorted_names_that_qualify(prefix, after, limit):
    with tempfile.TemporaryDirectory() as directory:
        write_tree(Path(directory, "containers/box"), dict.fromkeys(NAMES, b""))
        found = Storage(Path(directory)).containers.blobs("box", prefix, after, limit)
    assert [blob.name for blob in found] == sorted(n for n in NAMES if n.startswith(prefix) and n > after)[:limit]


def test_the_data_is_synced_before_it_has_its_name_and_every_new_folder_after(tmp_path, monkeypatch):
    synced, fsync, target = [], os.fsync, tmp_path / "containers/box/in/a"

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, target.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    put(Storage(tmp_path), "in/a")
    assert (target.stat().st_ino, False) in synced
    assert (target.parent.stat().st_ino, True) in synced
    assert {folder.stat().st_ino for folder in target.parents[:4]} <= {inode for inode, _ in synced}


def test_what_a_crash_leaves_is_no_obstacle(tmp_path):
    write_tree(tmp_path, {"incoming/half": b"1"})
    (tmp_path / "containers/box/a/b").mkdir(parents=True)
    put(Storage(tmp_path), "a")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "containers/box/a"]


def test_a_deletion_takes_no_folder_from_under_a_writer(tmp_path):
    storage = Storage(tmp_path)

    def churn(name):
        for _ in range(20):
            put(storage, f"shared/folder/{name}")
            storage.containers.delete("box", f"shared/folder/{name}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, "abcd"))
    assert storage.containers.names() == []
