"""What a crash leaves is a copy of the files of a database that is still open."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from batchyard.model.records import Counters
from batchyard.model.store import Changes
from batchyard.store import commit_count
from batchyard.store.backup import copy_database
from batchyard.store.commit_count import count_file, log_file
from batchyard.store.database import Database
from batchyard.store.errors import DamageError
from batchyard.store.logs import LogStore, copy_logs


def change(store, number):
    if isinstance(store, LogStore):
        store.discard_some(1, {number: 1})
    else:
        store.write(Changes(counters=Counters(last_key=number)))
        store.commit()


@pytest.fixture(params=[Database, LogStore])
def kind(request):
    return request.param


def crash(kind, folder, *, closed_after=0):
    """Three commits were made. The first `closed_after`, and the first of the last run, are no longer in the log."""
    (folder / "live").mkdir()
    for numbers in (range(closed_after), range(closed_after, 3)):
        if numbers:
            with closing(kind(folder / "live/db")) as store:
                for number in numbers:
                    change(store, number + 1)
                shutil.copytree(folder / "live", folder / "crashed", dirs_exist_ok=True)
    return folder / "crashed/db"


def cut(log, length):
    log.write_bytes(log.read_bytes()[:length])


LOSSES = {
    "removed": lambda log: log.unlink(),
    "emptied": lambda log: cut(log, 0),
    "halved": lambda log: cut(log, log.stat().st_size // 2),
    "one byte short": lambda log: cut(log, -1),
    "overwritten": lambda log: log.write_bytes(log.read_bytes()[:-64] + b"\xff" * 64),
}


@pytest.mark.parametrize("closed_after", [0, 1], ids=["first run", "later run"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_database_that_lost_commits_is_refused_until_its_log_is_back(kind, tmp_path, loss, closed_after):
    path = crash(kind, tmp_path, closed_after=closed_after)
    log, before = log_file(path).read_bytes(), path.read_bytes()
    LOSSES[loss](log_file(path))
    for _ in range(2):
        with pytest.raises(DamageError, match=r"holds only [012] of its 3 commits, because db-wal was removed"):
            kind(path)
    assert path.read_bytes() == before
    log_file(path).write_bytes(log)
    kind(path).close()


def test_a_database_that_lost_commits_is_not_copied(kind, tmp_path):
    path = crash(kind, tmp_path, closed_after=1)
    log_file(path).unlink()
    places = (path, tmp_path / "copy")
    with pytest.raises(DamageError, match="holds only 2 of its 3 commits"):
        copy_database(*places) if kind is Database else copy_logs(*places, tmp_path / "unread")


def test_deleting_the_count_accepts_the_loss(tmp_path):
    path = crash(Database, tmp_path, closed_after=1)
    log_file(path).unlink()
    with pytest.raises(DamageError, match="To accept the loss, delete"):
        Database(path)
    count_file(path).unlink()
    with closing(Database(path)) as database:
        assert database.counters().last_key == 2


@pytest.mark.parametrize("count", ["lost", "stale"])
def test_a_lost_log_is_seen_whatever_became_of_the_count(kind, tmp_path, monkeypatch, count):
    path = crash(kind, tmp_path)
    log_file(path).unlink()
    if count == "lost":
        count_file(path).unlink()
    else:
        # What a power cut can leave: the count of the first commit, which the database's own file has too.
        with monkeypatch.context() as patch, closing(kind(tmp_path / "earlier")) as store:
            patch.setattr(store._counter, "_boot", b"an earlier boot")
            change(store, 1)
            shutil.copy(count_file(tmp_path / "earlier"), count_file(path))
    for _ in range(2):
        with pytest.raises(DamageError, match=r"db-wal, which is missing.* as an empty file"):
            kind(path)
    log_file(path).touch()
    kind(path).close()


def test_a_log_that_another_program_folded_in_is_not_missed(tmp_path):
    path = crash(Database, tmp_path)
    with closing(sqlite3.connect(path)) as shell:
        shell.execute("SELECT * FROM counters")
    assert not log_file(path).exists()
    with closing(Database(path)) as database:
        assert database.counters().last_key == 3


def reboot(path, monkeypatch):
    for file in path.parent.iterdir():
        os.utime(file, (1, 1))
    monkeypatch.setattr(commit_count, "kernel_boot", lambda: "a later boot")


def test_a_log_that_another_program_folded_in_after_a_power_cut_is_not_missed(kind, tmp_path, monkeypatch):
    path = crash(kind, tmp_path)
    reboot(path, monkeypatch)
    with closing(sqlite3.connect(path)) as shell:
        shell.execute("PRAGMA integrity_check").fetchall()
    assert not log_file(path).exists()
    kind(path).close()


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_log_that_was_removed_after_a_power_cut_is_missed(tmp_path, monkeypatch, is_copied):
    path = crash(Database, tmp_path)
    reboot(path, monkeypatch)
    log_file(path).unlink()
    if is_copied:
        path = shutil.copytree(path.parent, tmp_path / "copy", copy_function=shutil.copy) / "db"
    with pytest.raises(DamageError, match="db-wal, which is missing"):
        Database(path)


def test_the_copy_of_a_database_in_use_needs_no_log(tmp_path):
    copy_database(crash(Database, tmp_path), tmp_path / "copy")
    Database(tmp_path / "copy").close()


@pytest.mark.parametrize("count", [b"", bytes(12), b"\xff" * 12, b"\xff" * 3])
def test_a_count_that_a_power_cut_spoiled_refuses_nothing(tmp_path, count):
    path = crash(Database, tmp_path)
    count_file(path).write_bytes(count)
    with closing(Database(path)) as database:
        assert database.counters().last_key == 3


def test_new_logs_are_not_held_to_the_count_of_those_that_were_moved_away(tmp_path):
    path = crash(LogStore, tmp_path)
    path.unlink()
    log_file(path).unlink()
    with closing(LogStore(path)):
        shutil.copytree(path.parent, tmp_path / "again")
    LogStore(tmp_path / "again/db").close()


def test_a_clean_close_leaves_one_file(kind, tmp_path):
    with closing(kind(tmp_path / "db")) as store:
        change(store, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["db"]


def test_a_transaction_that_changes_nothing_writes_nothing(tmp_path):
    with closing(LogStore(tmp_path / "db")) as store:
        change(store, 1)
        before = log_file(tmp_path / "db").read_bytes()
        store.append("machine", [], set())
        assert log_file(tmp_path / "db").read_bytes() == before
