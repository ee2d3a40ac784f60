import errno
import os
import subprocess
import threading

import pytest

from batchyard.agent.files.trash import Trash
from batchyard.host.descriptors import Descriptor
from tests.support.waiting import wait_for


@pytest.fixture
def job(tmp_path):
    for number in range(50):
        (tmp_path / f"job/{number}/wd").mkdir(parents=True)
        (tmp_path / f"job/{number}/stdout.txt").touch()
    return tmp_path / "job"


def take(trash, path):
    with Descriptor(os.open(path.parent, os.O_PATH)) as parent:
        return trash.take(parent, path.name)


def test_the_tasks_of_a_job_are_deleted_where_they_lie(job, tmp_path, monkeypatch):
    """A turn of its own for each would fill the queue, and grow the trash's directory for good."""
    trash, turns = Trash(tmp_path / "trash"), []
    taken = take(trash, job)
    monkeypatch.setattr(trash, "discard", lambda _parent, name: turns.append(name))
    trash.delete(taken)
    wait_for(lambda: turns or not taken.exists())
    assert turns == []


def test_a_mount_is_not_entered_keeps_nothing_else_and_is_tried_again(job, tmp_path, caplog):
    trash = Trash(tmp_path / "trash")
    taken = take(trash, job)
    mount = taken / "7/wd"
    if subprocess.run(["mount", "-t", "tmpfs", "none", mount], capture_output=True, check=False).returncode:
        pytest.skip("mounting needs root")
    try:
        (mount / "precious").touch()
        trash.delete(taken)
        wait_for(lambda: "Cannot delete" in caplog.text)
        assert sorted(taken.rglob("*")) == [mount.parent, mount, mount / "precious"]
    finally:
        subprocess.run(["umount", mount], check=True)
    wait_for(lambda: not taken.exists())
    assert caplog.text.count("Cannot delete") == 1


def test_a_deletion_that_was_short_of_descriptors_is_tried_again(job, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    trash = Trash(tmp_path / "trash")
    taken = take(trash, job)
    with monkeypatch.context() as shortage:
        shortage.setattr("batchyard.agent.files.trash.open_directory", refuse)
        trash.delete(taken)
        wait_for(lambda: "Too many open files" in caplog.text)
    wait_for(lambda: not taken.exists())


def test_a_trash_that_was_removed_is_made_again(job, tmp_path):
    trash = Trash(tmp_path / "trash")
    (tmp_path / "trash").rmdir()
    assert take(trash, job).exists()
    assert not job.exists()


def test_the_thread_ends_with_its_work_and_the_next_entry_gets_another(job, tmp_path):
    trash, before = Trash(tmp_path / "trash"), set(threading.enumerate())
    for task in sorted(job.iterdir())[:3]:
        taken = take(trash, task)
        trash.delete(taken)
        wait_for(lambda: set(threading.enumerate()) <= before)
        assert not taken.exists()
